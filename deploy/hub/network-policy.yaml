# The metrics need no token, and name every tenant's Subscriptions. A kubelet's probes are always
# let in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: channel-fetcher-hub
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-hub
  policyTypes: [Ingress]
  ingress:
    - from:
        # Prometheus's namespace has this label, which it needs for the service too.
        - namespaceSelector:
            matchLabels:
              channel-fetcher-client: "true"
      ports:
        - port: 8081
