apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: hotplug-runtime
  namespace: hotplug
spec:
  scaleTargetRef: {name: hotplug-runtime}
  minReplicaCount: 2 # Never 0: runtimes also answer `runs.*` and check each change.
  maxReplicaCount: 20
  triggers:
    # The lag is the invokes that wait plus the runs in flight. The threshold is 70% of HOTPLUG_SLOTS.
    - type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: nats.hotplug.svc:8222
        account: hotplug
        stream: hotplug_invoke
        consumer: runtimes
        lagThreshold: "350"
    - type: cpu
      metricType: Utilization
      metadata: {value: "60"}
