# Lets an ApplicationSet's clusterDecisionResource generator read a Placement's decisions. The
# ConfigMap has the name that ApplicationSets written for Open Cluster Management refer to.
apiVersion: v1
kind: ConfigMap
metadata:
  name: acm-placement
data:
  apiVersion: cluster.open-cluster-management.io/v1beta1
  kind: placementdecisions
  statusListKey: decisions
  matchKey: clusterName
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: placement-generator
rules:
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: placement-generator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: placement-generator
subjects:
  # Without a namespace, this means the account in the binding's own.
  - kind: ServiceAccount
    name: argocd-applicationset-controller
