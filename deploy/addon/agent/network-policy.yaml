apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: channel-fetcher-renderer
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-renderer
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: channel-fetcher-agent
        # Prometheus, or the ingress controller that passes on webhooks.
        - namespaceSelector:
            matchLabels:
              channel-fetcher-client: "true"
      ports:
        - port: 8080
  egress:
    # Sources may be anywhere, except where clouds keep their metadata services.
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fe80::/10", "fd00:ec2::254/128"]}
    # A node-local DNS cache has a link-local address.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
# The metrics need no token, and name every tenant's Subscriptions.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: channel-fetcher-agent
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: channel-fetcher-agent
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              channel-fetcher-client: "true"
      ports:
        - port: 8081
