apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes.yaml

configMapGenerator:
  - name: redis
    files: [redis.conf, ping.sh]
