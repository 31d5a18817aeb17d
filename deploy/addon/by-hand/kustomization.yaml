# The agent on one managed cluster, in place of that of Open Cluster Management's add-on, whose
# login to the hub it uses. It needs the ConfigMap channel-fetcher-agent, with the key CLUSTER_NAME.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../agent
patches:
  - target: {kind: Deployment, name: channel-fetcher-agent}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --add-on-namespace=$(POD_NAMESPACE)
      - op: add
        path: /spec/template/spec/containers/0/envFrom
        value: [{configMapRef: {name: channel-fetcher-agent}}]
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: hub-kubeconfig, mountPath: /managed/hub-kubeconfig, readOnly: true}]
      - op: add
        path: /spec/template/spec/volumes
        value: [{name: hub-kubeconfig, secret: {secretName: application-manager-hub-kubeconfig}}]
