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
    # The demand is the runs that have a slot or could use one now. The target is 70% of HOTPLUG_SLOTS.
    - type: metrics-api
      metadata:
        url: http://hotplug-metrics.hotplug.svc:8080/metrics
        format: prometheus
        valueLocation: hotplug_queue_demand
        targetValue: "350"
    - type: cpu
      metricType: Utilization
      metadata: {value: "60"}
