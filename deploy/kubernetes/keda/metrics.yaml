# Every service reports the whole fleet's backlog. KEDA asks a registry, which runs no user code that could block it.
apiVersion: v1
kind: Service
metadata:
  name: hotplug-metrics
  namespace: hotplug
spec:
  selector: {app.kubernetes.io/name: hotplug-registry}
  ports: [{name: metrics, port: 8080}]
