apiVersion: v1
kind: ServiceAccount
metadata:
  name: channel-fetcher-agent
  labels:
    app.kubernetes.io/name: channel-fetcher-agent
---
# An admin Subscription may deliver anything, roles included, and is applied with these rights.
# A tenant's is applied as a user who has rights only in its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: channel-fetcher-agent
  labels:
    app.kubernetes.io/name: channel-fetcher-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
  - kind: ServiceAccount
    name: channel-fetcher-agent
    namespace: open-cluster-management-agent-addon
---
# Open Cluster Management's add-on gives a namespace's admins these rights too. Without them, a
# tenant of the hub could no longer apply or remove the Subscriptions that it delivers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: channel-fetcher-aggregate-to-admin
  labels:
    app.kubernetes.io/name: channel-fetcher-agent
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [apps.open-cluster-management.io]
    resources: [subscriptions]
    verbs: [get, list, watch, create, update, patch, delete]
