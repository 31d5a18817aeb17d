apiVersion: apps/v1
kind: Deployment
metadata:
  name: channel-fetcher-hub
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
spec:
  # One holds the Lease and works. The other stands by.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-hub
  template:
    metadata:
      labels:
        app.kubernetes.io/name: channel-fetcher-hub
    spec:
      serviceAccountName: channel-fetcher-hub
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: channel-fetcher-hub
      # No user or group is set, because OpenShift assigns its own. Elsewhere the image's applies.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: hub
          image: channel-fetcher:0.1.0
          args:
            - hub
            - --server=http://channel-fetcher:8080
            - --admin-namespace=$(POD_NAMESPACE)
            - --state-namespace=$(POD_NAMESPACE)
            - --status-port=8081
            # This means every address, in IPv4 and IPv6 pods alike.
            - "--status-host=::"
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: FETCHER_TOKEN_FILE
              value: /etc/channel-fetcher/token
          ports:
            - {name: status, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: token
              mountPath: /etc/channel-fetcher
              readOnly: true
      volumes:
        - name: token
          secret:
            secretName: channel-fetcher-token
            # Without an fsGroup, the file belongs to root and its group.
            defaultMode: 0444
