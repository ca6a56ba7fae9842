# Each rule has an entry of the same name in docs/runbook.md. One `job` label is one deployment.
groups:
  - name: liftstream
    rules:
      - alert: LiftstreamOutcomeSilence
        expr: >
          sum by (job) (increase(liftstream_outcomes_total[2h])) == 0
          and sum by (job) (increase(liftstream_decisions_total[2h])) > 1000
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Decisions flow, but no outcome has arrived for two hours.

      - alert: LiftstreamWindowsHeldOpen
        expr: max by (job) (liftstream_watermark_delay_seconds) > 6 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An input is over six hours behind, so windows stay open and learning waits.

      - alert: LiftstreamConsumerLag
        expr: sum by (job) (liftstream_consumer_lag_records) > 50000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Workers have been over 50,000 records behind for ten minutes.

      - alert: LiftstreamSendRateJump
        expr: >
          sum by (job) (increase(liftstream_decisions_total{action!="none"}[30m])) > 500
          and sum by (job) (rate(liftstream_decisions_total{action!="none"}[30m]))
            > 3 * sum by (job) (rate(liftstream_decisions_total{action!="none"}[1d] offset 30m))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Contacts run at over three times the last day's rate.

      - alert: LiftstreamStaleModel
        expr: time() - min by (job) (liftstream_model_timestamp_seconds) > 21 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No bundle has been promoted for three weeks.

      - alert: LiftstreamBadEvents
        expr: >
          sum by (job) (increase(liftstream_bad_events_total[15m])) > 10
          unless sum by (job) (increase(liftstream_bad_events_total[15m]))
            < 0.01 * sum by (job) (increase(liftstream_decisions_total[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over one record for each hundred decisions is set aside.

      - alert: LiftstreamHoldoutImbalance
        expr: >
          abs(
            sum by (job) (liftstream_group_customers{group="holdout"})
            - sum by (job) (liftstream_group_customers) * max by (job) (liftstream_holdout_target_ratio)
          ) > 5 + 4 * sqrt(
            sum by (job) (liftstream_group_customers)
            * max by (job) (liftstream_holdout_target_ratio * (1 - liftstream_holdout_target_ratio))
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The holdout's size is over four standard errors from its share.

      - alert: LiftstreamMisplacedEvents
        expr: sum by (job) (increase(liftstream_rerouted_events_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A producer writes events to the wrong partition for their customer.

      - alert: LiftstreamPartitionFailing
        expr: sum by (job) (increase(liftstream_partition_failures_total[15m])) > 10
        labels: {severity: critical}
        annotations:
          summary: Workers keep losing partitions to Kafka errors.

      - alert: LiftstreamDown
        expr: absent(liftstream_model_version)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is reporting.
