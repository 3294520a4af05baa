apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes.yaml

configMapGenerator:
  - name: nats
    files: [nats.conf, cluster.conf, hotplug.conf]
