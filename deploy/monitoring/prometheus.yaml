# For Prometheus without the Operator. Merge this into its configuration.
rule_files:
  - channel-fetcher.rules.yaml
scrape_configs:
  - job_name: channel-fetcher
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [channel-fetcher]
    relabel_configs:
      - action: keep
        source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: channel-fetcher;http|channel-fetcher-(reconciler|hub);status
      # The rules and the dashboard tell the programs apart by the label `job`.
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
        target_label: job
      - source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
