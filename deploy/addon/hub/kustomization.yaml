# Apply this on the hub. It offers the agent as the add-on application-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - binder.yaml
  - add-on.yaml
  - parts
replacements:
  - source: {kind: Deployment, name: channel-fetcher-agent, fieldPath: spec}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.0.spec]
        options: {create: true}
  - source: {kind: StatefulSet, name: channel-fetcher-renderer, fieldPath: spec}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.1.spec]
        options: {create: true}
  - source: {kind: Service, name: channel-fetcher-renderer, fieldPath: spec}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.2.spec]
        options: {create: true}
  - source: {kind: NetworkPolicy, name: channel-fetcher-renderer, fieldPath: spec}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.3.spec]
        options: {create: true}
  - source: {kind: NetworkPolicy, name: channel-fetcher-agent, fieldPath: spec}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.4.spec]
        options: {create: true}
  - source: {kind: ClusterRoleBinding, name: channel-fetcher-agent, fieldPath: roleRef}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.5.roleRef]
        options: {create: true}
  - source: {kind: ClusterRoleBinding, name: channel-fetcher-agent, fieldPath: subjects}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.5.subjects]
        options: {create: true}
  - source: {kind: CustomResourceDefinition, name: subscriptions.apps.open-cluster-management.io, fieldPath: spec}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.6.spec]
        options: {create: true}
  - source: {kind: ClusterRole, name: channel-fetcher-aggregate-to-admin, fieldPath: rules}
    targets:
      - select: {kind: AddOnTemplate}
        fieldPaths: [spec.agentSpec.workload.manifests.8.rules]
        options: {create: true}
