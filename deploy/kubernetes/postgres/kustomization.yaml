# Adds a PostgreSQL, in which a new fleet then keeps its data. List it under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - ../../postgres

configMapGenerator:
  - name: hotplug
    namespace: hotplug
    behavior: merge
    literals:
      - HOTPLUG_POSTGRES_URL=postgresql://hotplug@postgres:5432/hotplug?password_file=/run/secrets/hotplug/postgres-password&sslmode=verify-full&sslrootcert=/run/secrets/hotplug/ca.crt
