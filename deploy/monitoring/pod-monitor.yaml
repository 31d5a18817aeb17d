apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: channel-fetcher
spec:
  selector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [channel-fetcher, channel-fetcher-reconciler, channel-fetcher-hub]
  # The rules and the dashboard tell the programs apart by the label `job`.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: http
    - port: status
