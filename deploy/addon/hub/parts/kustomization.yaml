# The objects from which the template is filled in. The annotation keeps them off the hub itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../agent
  - ../../../crds
patches:
  - target: {name: .*}
    patch: |
      apiVersion: v1
      kind: Any
      metadata:
        name: any
        annotations: {config.kubernetes.io/local-config: "true"}
