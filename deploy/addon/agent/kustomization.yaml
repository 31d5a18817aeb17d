# What runs on a managed cluster. It is not complete by itself: ../hub and ../by-hand each add the
# hub's kubeconfig and the cluster's name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: open-cluster-management-agent-addon
resources:
  - rbac.yaml
  - agent.yaml
  - service.yaml
  - network-policy.yaml
