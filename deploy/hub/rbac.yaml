apiVersion: v1
kind: ServiceAccount
metadata:
  name: channel-fetcher-hub
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: channel-fetcher-hub
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
rules:
  # The patches set a finalizer and the status.
  - apiGroups: [apps.open-cluster-management.io]
    resources: [subscriptions]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps.open-cluster-management.io]
    resources: [subscriptions/status, placementrules/status]
    verbs: [patch]
  - apiGroups: [apps.open-cluster-management.io]
    resources: [channels, placementrules]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch]
  # Each cluster gets a Role for the Channels, Secrets and ConfigMaps that it needs. Without the
  # verbs escalate and bind, the hub can grant only rights that it has itself.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters, managedclustersets, managedclustersetbindings, placements]
    verbs: [get, list, watch]
  # The hub computes PlacementRules, and mirrors each one into PlacementDecisions.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions/status]
    verbs: [patch]
  # A rule that names its author chooses only clusters that the author may read.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps.open-cluster-management.io]
    resources: [subscriptionreports]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: channel-fetcher-hub
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: channel-fetcher-hub
subjects:
  - kind: ServiceAccount
    name: channel-fetcher-hub
    namespace: channel-fetcher
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: channel-fetcher-hub
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [channel-fetcher-hub]
    verbs: [get, watch, update]
  # A right to create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # At its first start the hub makes the key with which it signs works.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: channel-fetcher-hub
  labels:
    app.kubernetes.io/name: channel-fetcher-hub
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: channel-fetcher-hub
subjects:
  - kind: ServiceAccount
    name: channel-fetcher-hub
    namespace: channel-fetcher
