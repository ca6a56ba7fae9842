# For `promtool test rules`. Each alert is checked once while it must be quiet, and once while it must fire.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: outcomes stop after three hours
    interval: 1m
    input_series:
      - {series: 'liftstream_decisions_total{job="shop", action="email"}', values: 0+100x400}
      - {series: 'liftstream_outcomes_total{job="shop"}', values: 0+5x180 900x220}
    alert_rule_test:
      - {eval_time: 4h, alertname: LiftstreamOutcomeSilence, exp_alerts: []}
      - eval_time: 6h
        alertname: LiftstreamOutcomeSilence
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: "Decisions flow, but no outcome has arrived for two hours."}

  - name: an input stalls
    interval: 1m
    input_series:
      - {series: 'liftstream_watermark_delay_seconds{job="shop"}', values: 0+60x420}
    alert_rule_test:
      - {eval_time: 6h, alertname: LiftstreamWindowsHeldOpen, exp_alerts: []}
      - eval_time: 7h
        alertname: LiftstreamWindowsHeldOpen
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: "An input is over six hours behind, so windows stay open and learning waits."}

  - name: a short backlog passes, a lasting one does not
    interval: 1m
    input_series:
      - {series: 'liftstream_consumer_lag_records{job="shop"}', values: 0x9 90000x5 0x9 90000x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: LiftstreamConsumerLag, exp_alerts: []}
      - eval_time: 45m
        alertname: LiftstreamConsumerLag
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: "Workers have been over 50,000 records behind for ten minutes."}

  - name: contacts grow fivefold; more triggers left alone do not count
    interval: 1m
    input_series:
      - {series: 'liftstream_decisions_total{job="shop", action="email"}', values: 0+100x1600 160500+500x60}
      - {series: 'liftstream_decisions_total{job="shop", action="none"}', values: 0+100x1500 159000+9000x160}
    alert_rule_test:
      - {eval_time: 26h, alertname: LiftstreamSendRateJump, exp_alerts: []}
      - eval_time: 27h30m
        alertname: LiftstreamSendRateJump
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: "Contacts run at over three times the last day's rate."}

  - name: a bundle passes three weeks
    interval: 1m
    input_series:
      - {series: 'liftstream_model_timestamp_seconds{job="shop"}', values: -1810800x180}
    alert_rule_test:
      - {eval_time: 1h, alertname: LiftstreamStaleModel, exp_alerts: []}
      - eval_time: 3h
        alertname: LiftstreamStaleModel
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: "No bundle has been promoted for three weeks."}

  - name: a trickle of bad records passes, a flood does not
    interval: 1m
    input_series:
      - {series: 'liftstream_decisions_total{job="shop", action="email"}', values: 0+1000x90}
      - {series: 'liftstream_bad_events_total{job="shop"}', values: 0+2x45 190+100x44}
    alert_rule_test:
      - {eval_time: 45m, alertname: LiftstreamBadEvents, exp_alerts: []}
      - eval_time: 80m
        alertname: LiftstreamBadEvents
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: "Over one record for each hundred decisions is set aside."}

  - name: a holdout within chance passes, a short one does not
    interval: 1m
    input_series:
      - {series: 'liftstream_holdout_target_ratio{job="shop"}', values: 0.05x120}
      - {series: 'liftstream_group_customers{job="shop", group="engine"}', values: 95000x120}
      - {series: 'liftstream_group_customers{job="shop", group="holdout"}', values: 5150x60 4500x59}
    alert_rule_test:
      - {eval_time: 1h, alertname: LiftstreamHoldoutImbalance, exp_alerts: []}
      - eval_time: 2h
        alertname: LiftstreamHoldoutImbalance
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: "The holdout's size is over four standard errors from its share."}

  - name: one misplaced event is enough
    interval: 1m
    input_series:
      - {series: 'liftstream_rerouted_events_total{job="shop"}', values: 0x20 1x10}
    alert_rule_test:
      - {eval_time: 20m, alertname: LiftstreamMisplacedEvents, exp_alerts: []}
      - eval_time: 25m
        alertname: LiftstreamMisplacedEvents
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: "A producer writes events to the wrong partition for their customer."}

  - name: a broker restart passes, steady failures do not
    interval: 1m
    input_series:
      - {series: 'liftstream_partition_failures_total{job="shop"}', values: 0x5 4x15 6+2x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: LiftstreamPartitionFailing, exp_alerts: []}
      - eval_time: 40m
        alertname: LiftstreamPartitionFailing
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: "Workers keep losing partitions to Kafka errors."}

  - name: the last worker goes
    interval: 1m
    input_series:
      - {series: 'liftstream_model_version{job="shop"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: LiftstreamDown, exp_alerts: []}
      - eval_time: 20m
        alertname: LiftstreamDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker is reporting."}
