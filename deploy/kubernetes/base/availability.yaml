# CPU does not show runs that wait for a slot. Where KEDA is installed, use ../keda instead.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: hotplug-runtime
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: hotplug-runtime}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hotplug-registry
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-registry}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hotplug-runtime
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-runtime}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hotplug-publisher
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-publisher}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hotplug-gateway
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-gateway}
