# What each --argocd-namespace needs. For another one, include this folder with that `namespace`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argocd
resources:
  - rbac.yaml
  - generator.yaml
