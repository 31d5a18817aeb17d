apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: channel-fetcher-hub-argocd
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
rules:
  - apiGroups: [apps.open-cluster-management.io]
    resources: [gitopsclusters]
    verbs: [list, watch]
  - apiGroups: [apps.open-cluster-management.io]
    resources: [gitopsclusters/status]
    verbs: [patch]
  - apiGroups: [authentication.open-cluster-management.io]
    resources: [managedserviceaccounts]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: channel-fetcher-hub-argocd
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: channel-fetcher-hub-argocd
subjects:
  - kind: ServiceAccount
    name: channel-fetcher-hub
    namespace: channel-fetcher
