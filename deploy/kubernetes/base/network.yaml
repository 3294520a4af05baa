# All that is not listed here is shut. The base cannot know where your servers are, so it opens their ports only.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hotplug-services
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [hotplug-registry, hotplug-runtime, hotplug-publisher, hotplug-gateway]
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {hotplug/monitor: "true"}
      ports: [{port: 8080}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}] # DNS
    - ports: [{port: 4222}] # NATS
    - to:
        - namespaceSelector:
            matchLabels: {hotplug/monitor: "true"}
      ports: [{port: 4318}] # OpenTelemetry
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hotplug-workers
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [hotplug-runtime, hotplug-publisher]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 6379}, {port: 26379}] # Redis and its sentinels
    - ports: [{port: 5432}] # PostgreSQL
    - ports: [{port: 443}] # Models, tools and webhooks
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hotplug-registry
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: hotplug-registry}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 443}] # The package index
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: hotplug-gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: hotplug-gateway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {hotplug/caller: "true"}
      ports: [{port: 8700}]
