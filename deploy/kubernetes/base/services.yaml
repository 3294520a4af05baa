# pod.yaml holds the rest of each pod. The Secret hotplug-keys is for references such as ${file:/run/secrets/keys/openai}.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hotplug-registry
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-registry}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hotplug-registry}
    spec:
      containers:
        - name: hotplug
          args: [serve, registry]
          envFrom:
            - configMapRef: {name: hotplug}
            - secretRef: {name: hotplug-index, optional: true}
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 1Gi}
      volumes:
        - name: secrets
          secret: {secretName: hotplug-service}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hotplug-runtime
spec:
  # The autoscaler sets `replicas`. One process uses one core.
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-runtime}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hotplug-runtime}
    spec:
      containers:
        - name: hotplug
          args: [serve, runtime]
          envFrom:
            - configMapRef: {name: hotplug}
            - secretRef: {name: hotplug-index, optional: true}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: keys, mountPath: /run/secrets/keys, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: hotplug-service}
        - name: keys
          secret: {secretName: hotplug-keys, optional: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hotplug-publisher
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-publisher}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hotplug-publisher}
    spec:
      containers:
        - name: hotplug
          args: [serve, publisher]
          envFrom:
            - configMapRef: {name: hotplug}
            - secretRef: {name: hotplug-index, optional: true}
          resources:
            requests: {cpu: 250m, memory: 192Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: keys, mountPath: /run/secrets/keys, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: hotplug-service}
        - name: keys
          secret: {secretName: hotplug-keys, optional: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hotplug-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: hotplug-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hotplug-gateway}
    spec:
      containers:
        - name: hotplug
          args: [serve, gateway, --host, 0.0.0.0, --port, "8700"]
          envFrom:
            - configMapRef: {name: hotplug}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          ports:
            - {name: http, containerPort: 8700}
          env:
            - {name: HOTPLUG_GATEWAY_READ_TOKENS_FILE, value: /run/secrets/hotplug/read-tokens}
            - {name: HOTPLUG_GATEWAY_INVOKE_TOKENS_FILE, value: /run/secrets/hotplug/invoke-tokens}
            - {name: HOTPLUG_GATEWAY_ADMIN_TOKENS_FILE, value: /run/secrets/hotplug/admin-tokens}
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Until the Service has stopped sending requests here.
      volumes:
        - name: secrets
          secret: {secretName: hotplug-gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: hotplug-gateway
spec:
  selector: {app.kubernetes.io/name: hotplug-gateway}
  ports:
    - {name: http, port: 8700, targetPort: http}
