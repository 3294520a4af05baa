# Scales the runtimes on the scheduler's backlog, in place of the base's autoscaler. List it under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - metrics.yaml
  - scaler.yaml

patches:
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: hotplug-runtime
        namespace: hotplug
