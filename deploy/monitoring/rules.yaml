# The alerts for one cluster. What follows `spec:` is also a rule file for plain Prometheus.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: channel-fetcher
spec:
  groups:
    - name: channel-fetcher-service
      rules:
        - alert: FetcherServiceDown
          expr: absent(up{job="channel-fetcher"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of the service can be scraped.
            description: Check its pods, and that the NetworkPolicy lets Prometheus in.
        # A rate stays above 0 for its whole window, so these two wait that much longer.
        - alert: FetcherServiceOverloaded
          expr: sum(rate(fetcher_errors_total{code="Overloaded"}[5m])) > 0
          for: 20m
          labels: {severity: warning}
          annotations:
            summary: The service keeps refusing requests for lack of room.
            description: Look for a source that hangs or a full temporary folder, or add replicas.
        - alert: FetcherServiceStaleAnswers
          expr: sum(rate(fetcher_stale_answers_total[20m])) > 0
          for: 50m
          labels: {severity: warning}
          annotations:
            summary: A source has been down for long, and is answered from its last good revision.
            description: Subscriptions on that source have the reason Stale, and get no changes.
        - alert: FetcherServiceInternalError
          expr: sum(increase(fetcher_errors_total{code="InternalError"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: The service has hit a bug.
            description: Its log has the stack, under the event `defect`.
    - name: channel-fetcher-reconciler
      rules:
        - alert: FetcherReconcilerNoLeader
          expr: absent(fetcher_controller_leader{job="channel-fetcher-reconciler"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of the reconciler is known to work.
            description: Check its pods and their logs. No alert about a Subscription can fire now.
        - alert: FetcherReconcilerSeveralLeaders
          expr: sum(fetcher_controller_leader{job="channel-fetcher-reconciler"}) > 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Several replicas of the reconciler work at once.
            description: Give them all the same --state-namespace, and none --no-leader-elect.
        - alert: FetcherReconcilerInternalError
          expr: sum(increase(fetcher_controller_pass_errors_total{reason="InternalError"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A reconcile pass has hit a bug.
            description: The log of the reconciler or of the service has the event `defect`.
        - alert: FetcherRepeatedDrift
          expr: sum(increase(fetcher_controller_events_total{reason="DriftUndone"}[1h])) > 10
          labels: {severity: info}
          annotations:
            summary: Something keeps changing objects that Subscriptions deliver.
            description: Run `kubectl get events -A --field-selector reason=DriftUndone`.
    - name: channel-fetcher-hub
      rules:
        # Most clusters run no hub, so this fires only where Prometheus knows a pod of one.
        - alert: FetcherHubNoLeader
          expr: |
            count(up{job="channel-fetcher-hub"})
            unless count(fetcher_controller_leader{job="channel-fetcher-hub"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of the hub is known to work.
            description: Check its pods and their logs. Clusters keep what they have meanwhile.
    - name: channel-fetcher-subscriptions
      rules:
        # `max by` drops the pod's labels, so that an alert is the same one under any leader.
        - alert: FetcherSubscriptionStalled
          expr: max by (subscription_namespace, subscription) (fetcher_subscription_stalled) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              Subscription {{ $labels.subscription_namespace }}/{{ $labels.subscription }} needs
              somebody to change something.
            description: Its Ready condition says what.
        # This goes by the reason, since a suspended Subscription's workloads can still break.
        - alert: FetcherSubscriptionNotReady
          expr: |
            max by (subscription_namespace, subscription) (fetcher_subscription_ready) == 0
            unless on (subscription_namespace, subscription)
            fetcher_subscription_reason{reason=~"Paused|TimeWindow|DeliverySuspended"}
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: >-
              Subscription {{ $labels.subscription_namespace }}/{{ $labels.subscription }} has not
              been ready for 30 minutes.
            description: Its Ready condition says why.
