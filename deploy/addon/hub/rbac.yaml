# What an agent may do on the hub. It is bound only in the namespace of the agent's own cluster.
# The right to read a Subscription's Channels, Secrets and ConfigMaps is granted by the hub.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: channel-fetcher-agent
  labels:
    app.kubernetes.io/name: channel-fetcher-agent
rules:
  # A work proves that a Subscription on the cluster is the hub's.
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [list, watch]
  - apiGroups: [apps.open-cluster-management.io]
    resources: [subscriptionreports]
    verbs: [get, create, update]
