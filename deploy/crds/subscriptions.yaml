apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subscriptions.apps.open-cluster-management.io
spec:
  group: apps.open-cluster-management.io
  scope: Namespaced
  names:
    kind: Subscription
    listKind: SubscriptionList
    plural: subscriptions
    singular: subscription
    shortNames: [appsub]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Channel, type: string, jsonPath: .spec.channel}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Revision, type: string, jsonPath: .status.revision}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: What to take from a Channel and keep applied.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [channel]
              properties:
                channel:
                  description: The Channel, as namespace/name.
                  type: string
                secondaryChannel:
                  description: Used while the first Channel is unreachable or refuses access.
                  type: string
                name:
                  description: The chart to take or, with packageFilter, the objects' name.
                  type: string
                placement:
                  description: Where to apply it. A hub reads placementRef, clusters and clusterSelector.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    local:
                      description: Apply to this cluster. Without it the Subscription is left alone.
                      type: boolean
                packageFilter:
                  description: Narrows down the chart versions or the objects.
                  type: object
                  properties:
                    version:
                      description: A Helm version constraint.
                      type: string
                    annotations:
                      type: object
                      additionalProperties: {type: string}
                    filterRef:
                      description: A ConfigMap whose key `path` is the folder in Git.
                      type: object
                      properties:
                        name: {type: string}
                    labelSelector:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties: {type: string}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string}
                              values:
                                type: array
                                items: {type: string}
                packageOverrides:
                  description: Values for charts, and changes to kustomizations and objects.
                  type: array
                  items:
                    type: object
                    required: [packageName]
                    properties:
                      packageName:
                        description: The name of a chart or an object, or a kustomization's path.
                        type: string
                      packageAlias:
                        description: The chart's release name.
                        type: string
                      packageOverrides:
                        description: Each has path and value, or valuesFile with an optional channel and ref, or valuesFrom, or patches.
                        type: array
                        items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                overrides:
                  description: Changes for single clusters. The first entry that matches counts.
                  type: array
                  items:
                    type: object
                    required: [clusterName, clusterOverrides]
                    properties:
                      clusterName:
                        description: The reconciler's --cluster-name, or / for any.
                        type: string
                      clusterOverrides:
                        description: Each has path and value.
                        type: array
                        items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                allow:
                  description: With clusterAdmin, the only kinds that are delivered.
                  type: array
                  items: &kinds
                    type: object
                    properties:
                      apiVersion: {type: string}
                      kinds:
                        type: array
                        items: {type: string}
                deny:
                  description: With clusterAdmin, kinds that are never delivered.
                  type: array
                  items: *kinds
                timewindow:
                  description: When changes may be applied.
                  type: object
                  properties:
                    windowtype:
                      type: string
                      enum: [active, Active, blocked, Blocked]
                    location:
                      description: An IANA time zone. The default is UTC.
                      type: string
                    daysofweek:
                      type: array
                      items: {type: string}
                    hours:
                      description: Times are written like 9:00AM.
                      type: array
                      items:
                        type: object
                        properties:
                          start: {type: string}
                          end: {type: string}
                hooksecretref:
                  description: Stored for Open Cluster Management; not used.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                watchHelmNamespaceScopedResources:
                  description: Stored for Open Cluster Management; not used.
                  type: boolean
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase:
                  description: Subscribed or Failed. On a hub, Propagated or PropagationFailed.
                  type: string
                reason: {type: string}
                message: {type: string}
                lastUpdateTime:
                  description: When the other fields last changed.
                  type: string
                  format: date-time
                observedGeneration:
                  description: The metadata.generation that this status answers.
                  type: integer
                  format: int64
                fingerprint:
                  description: A hash of the spec, labels and annotations that this status answers.
                  type: string
                hubFingerprint:
                  description: On a managed cluster, the version of the hub's copy that this status answers.
                  type: string
                clusters:
                  description: On a hub, the first 50 clusters that are not ready, failed ones first.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      health:
                        description: Failed, Progressing, Suspended, Offline or Waiting.
                        type: string
                      reason: {type: string}
                      message: {type: string}
                revision:
                  description: The source's revision that was last rolled out in full.
                  type: string
                digest:
                  description: The digest of that revision's manifests.
                  type: string
                pendingRevision:
                  description: The revision that is being rolled out, or is held back.
                  type: string
                conditions:
                  description: Ready, Reconciling and Stalled.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                unhealthy:
                  description: The first ten objects that are not healthy, failed ones first.
                  type: array
                  items:
                    type: object
                    properties:
                      group: {type: string}
                      kind: {type: string}
                      namespace: {type: string}
                      name: {type: string}
                      health:
                        description: Progressing, Suspended, Failed, Terminating, Missing or Unknown.
                        type: string
                      message: {type: string}
