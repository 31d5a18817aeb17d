# The hub (../hub) with its two controllers for Argo CD, which runs in the namespace `argocd`.
# gitopsclusters.yaml is not listed, since a hub may have that CRD from Open Cluster Management.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../hub
  - rbac.yaml
  - namespace
patches:
  - target: {kind: Deployment, name: channel-fetcher-hub}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --argocd-namespace=argocd}
