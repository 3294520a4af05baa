apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hotplug

resources:
  - kubernetes.yaml

configMapGenerator:
  - name: postgres
    files: [start.sh, postgresql.conf, pg_hba.conf]
