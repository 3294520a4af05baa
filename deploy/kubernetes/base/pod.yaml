# What the pods of all four services share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    spec:
      # HOTPLUG_GRACE, then up to 20 s to hand over what is still running and leave.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false # Their variables would pass for HOTPLUG_* settings.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/part-of: hotplug}
          matchLabelKeys: [app.kubernetes.io/name]
      containers:
        - name: hotplug
          image: hotplug:local
          ports:
            - {name: health, containerPort: 8080}
          # Fails while NATS or a store is away, the revision cannot be built, or the replica drains.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          # Passes through any outage. It waits longer than HOTPLUG_TOOL_TIMEOUT, since a tool may block the process.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 12
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /run/secrets/hotplug, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /var/cache/hotplug}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        - name: cache # For code and its packages.
          emptyDir: {sizeLimit: 10Gi}
