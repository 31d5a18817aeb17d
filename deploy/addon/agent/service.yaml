# The service renders what tenants write, so it must hold no credentials. It is a StatefulSet because
# Open Cluster Management mounts the hub's kubeconfig into each Deployment and DaemonSet of an add-on.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: channel-fetcher-renderer
  labels:
    app.kubernetes.io/name: channel-fetcher-renderer
spec:
  serviceName: channel-fetcher-renderer
  # With the default policy, a pod that never became ready would hold up its own replacement.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-renderer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: channel-fetcher-renderer
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The preStop pause, FETCHER_DRAIN_SECONDS, and a margin.
      terminationGracePeriodSeconds: 40
      # No user or group is set, because OpenShift assigns its own. Elsewhere the image's applies.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: channel-fetcher:0.1.0
          args: [serve]
          env:
            - {name: FETCHER_TOKEN_FILE, value: /etc/channel-fetcher/token}
            # The default is the node's CPU count, and each render may take 1 GiB.
            - {name: FETCHER_MAX_RENDERS, value: "2"}
            - {name: FETCHER_MEMORY_CACHE_BYTES, value: "268435456"}
            # Half the volume: a fetch is written before anything is evicted.
            - {name: FETCHER_DISK_CACHE_BYTES, value: "4294967296"}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Goes on serving until the Service has stopped sending requests here.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: token, mountPath: /etc/channel-fetcher, readOnly: true}
            - {name: cache, mountPath: /var/cache/channel-fetcher}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: token
          # The agent creates this Secret.
          # Without an fsGroup, the file belongs to root and its group.
          secret: {secretName: channel-fetcher-renderer-token, defaultMode: 0444}
        - name: cache
          emptyDir: {sizeLimit: 8Gi}
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: channel-fetcher-renderer
  labels:
    app.kubernetes.io/name: channel-fetcher-renderer
spec:
  selector:
    app.kubernetes.io/name: channel-fetcher-renderer
  ports:
    - {name: http, port: 8080, targetPort: http}
