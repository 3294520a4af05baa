# The base, with a three-node NATS cluster and a Redis of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hotplug

resources:
  - ../base
  - ../../nats
  - ../../redis

configMapGenerator:
  - name: hotplug
    behavior: merge
    literals:
      - HOTPLUG_NATS_URL=tls://nats-0.nats:4222,tls://nats-1.nats:4222,tls://nats-2.nats:4222
      # Stated, so that fewer copies are an error and not a warning.
      - HOTPLUG_STREAM_REPLICAS=3
