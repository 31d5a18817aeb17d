apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gitopsclusters.apps.open-cluster-management.io
spec:
  group: apps.open-cluster-management.io
  scope: Namespaced
  names: {kind: GitOpsCluster, listKind: GitOpsClusterList, plural: gitopsclusters, singular: gitopscluster}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: Registers the clusters of a Placement with Argo CD.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [argoServer, placementRef]
              properties:
                argoServer:
                  type: object
                  required: [argoNamespace]
                  properties:
                    argoNamespace:
                      description: Where the Secrets go. It must be an --argocd-namespace of the hub.
                      type: string
                    cluster:
                      description: Ignored.
                      type: string
                placementRef:
                  description: A Placement in this namespace.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    kind: {type: string}
                    name: {type: string}
                managedServiceAccountRef:
                  description: The ManagedServiceAccount whose token Argo CD uses, in each cluster's namespace.
                  type: string
                createBlankClusterSecrets:
                  description: Register the clusters without a login, for the pull model.
                  type: boolean
                createPolicyTemplate:
                  description: Ignored.
                  type: boolean
            status:
              type: object
              properties:
                phase: {type: string}
                message: {type: string}
                lastUpdateTime: {type: string, format: date-time}
