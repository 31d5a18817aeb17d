apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: channel-fetcher-hub-argocd
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
rules:
  # The patches set the status, and remove an operation and Argo CD's finalizers.
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: channel-fetcher-hub-argocd
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: channel-fetcher-hub-argocd
subjects:
  - kind: ServiceAccount
    name: channel-fetcher-hub
    namespace: channel-fetcher
