apiVersion: apps/v1
kind: Deployment
metadata:
  name: channel-fetcher-agent
  labels:
    app.kubernetes.io/name: channel-fetcher-agent
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: channel-fetcher-agent
    spec:
      serviceAccountName: channel-fetcher-agent
      enableServiceLinks: false
      # No user or group is set, because OpenShift assigns its own. Elsewhere the image's applies.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: channel-fetcher:0.1.0
          # The state namespace stays at its default. The agent creates it, so it is no part of the
          # add-on, and the inventories outlast a removal.
          args:
            - reconcile
            - --server=http://channel-fetcher-renderer:8080
            - --hub-kubeconfig=/managed/hub-kubeconfig/kubeconfig
            - --cluster-name=$(CLUSTER_NAME)
            - --token-secret=$(POD_NAMESPACE)/channel-fetcher-renderer-token
            - --status-port=8081
            # This means every address, in IPv4 and IPv6 pods alike.
            - "--status-host=::"
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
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
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
