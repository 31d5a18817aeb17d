# Needs the service (../service), the CRDs (../crds, or Open Cluster Management's), and a hub of
# Open Cluster Management, which registers clusters and delivers ManifestWorks.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: channel-fetcher
resources:
  - rbac.yaml
  - deployment.yaml
  - network-policy.yaml
