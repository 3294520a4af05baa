# The four services, for a NATS and a Redis that exist already. See docs/deploy.md for the Secrets that they mount.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hotplug

resources:
  - namespace.yaml
  - services.yaml
  - availability.yaml
  - network.yaml

patches:
  - path: pod.yaml
    target: {kind: Deployment}

labels:
  - pairs: {app.kubernetes.io/part-of: hotplug}
    includeTemplates: true

configMapGenerator:
  - name: hotplug
    literals:
      - HOTPLUG_NATS_URL=tls://nats:4222
      - HOTPLUG_NATS_USER=hotplug-service
      - HOTPLUG_NATS_PASSWORD_FILE=/run/secrets/hotplug/nats-password
      - HOTPLUG_NATS_TLS_CA=/run/secrets/hotplug/ca.crt
      - HOTPLUG_REDIS_URL=rediss://hotplug@redis:6379?password_file=/run/secrets/hotplug/redis-password&ssl_ca_certs=/run/secrets/hotplug/ca.crt
      - HOTPLUG_HEALTH_HOST=0.0.0.0
      - HOTPLUG_HEALTH_PORT=8080
      - HOTPLUG_CACHE_DIR=/var/cache/hotplug
      - HOTPLUG_GRACE=25
      - HOTPLUG_SLOTS=500
