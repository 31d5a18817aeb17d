apiVersion: apps/v1
kind: Deployment
metadata:
  name: channel-fetcher-valkey
spec:
  # Two at once would split the replicas between them.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-valkey
  template:
    metadata:
      labels:
        app.kubernetes.io/name: channel-fetcher-valkey
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          # Valkey's own image starts as root, so it would need a runAsUser, which OpenShift refuses.
          # This one, CentOS Stream's build, has the numeric user 1001.
          image: quay.io/sclorg/valkey-8-c10s:c10s
          # The configuration comes on stdin, which keeps the password off the command line.
          command:
            - sh
            - -c
            - |
              exec valkey-server - <<END
              requirepass "$VALKEY_PASSWORD"
              save ""
              maxmemory 384mb
              maxmemory-policy allkeys-lru
              END
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: channel-fetcher-valkey, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
          livenessProbe:
            tcpSocket: {port: valkey}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: channel-fetcher-valkey
spec:
  selector:
    app.kubernetes.io/name: channel-fetcher-valkey
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: channel-fetcher-valkey
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-valkey
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: channel-fetcher
      ports:
        - port: 6379
