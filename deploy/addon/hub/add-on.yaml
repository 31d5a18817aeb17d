# The name is that of Open Cluster Management's own add-on, because hubs grant rights by it.
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
metadata:
  name: application-manager
  annotations:
    addon.open-cluster-management.io/lifecycle: addon-manager
spec:
  addOnMeta:
    displayName: channel-fetcher
    description: Applies the Subscriptions that the hub places on a cluster.
  supportedConfigs:
    - group: addon.open-cluster-management.io
      resource: addontemplates
      defaultConfig: {name: channel-fetcher}
    - group: addon.open-cluster-management.io
      resource: addondeploymentconfigs
  # A cluster gets the agent when it has a ManagedClusterAddOn of this name.
  installStrategy: {type: Manual}
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata:
  name: channel-fetcher
spec:
  addonName: application-manager
  registration:
    - type: KubeClient
      kubeClient:
        hubPermissions:
          - type: CurrentCluster
            currentCluster: {clusterRoleName: channel-fetcher-agent}
  agentSpec:
    workload:
      # kustomization.yaml fills these in, by their position. There is no Namespace among them, and
      # no pre-delete hook, so removing the add-on deletes nothing but the agent and its service.
      manifests:
        - apiVersion: apps/v1
          kind: Deployment
          metadata: {name: channel-fetcher-agent, namespace: open-cluster-management-agent-addon}
        - apiVersion: apps/v1
          kind: StatefulSet
          metadata: {name: channel-fetcher-renderer, namespace: open-cluster-management-agent-addon}
        - apiVersion: v1
          kind: Service
          metadata: {name: channel-fetcher-renderer, namespace: open-cluster-management-agent-addon}
        - apiVersion: networking.k8s.io/v1
          kind: NetworkPolicy
          metadata: {name: channel-fetcher-renderer, namespace: open-cluster-management-agent-addon}
        - apiVersion: networking.k8s.io/v1
          kind: NetworkPolicy
          metadata: {name: channel-fetcher-agent, namespace: open-cluster-management-agent-addon}
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRoleBinding
          metadata: {name: channel-fetcher-agent}
        - apiVersion: apiextensions.k8s.io/v1
          kind: CustomResourceDefinition
          metadata:
            name: subscriptions.apps.open-cluster-management.io
            annotations:
              # Deleting the CRD would delete every Subscription, and so every app.
              addon.open-cluster-management.io/deletion-orphan: ""
        - apiVersion: v1
          kind: ServiceAccount
          metadata: {name: channel-fetcher-agent, namespace: open-cluster-management-agent-addon}
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRole
          metadata:
            name: channel-fetcher-aggregate-to-admin
            labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
