# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a loss fires at its first sample, and outlasts its pod
    interval: 1m
    input_series:
      - series: offsetwatch_incidents_open{instance="a:9640",consumergroup="bill & \"co\"",topic="orders",kind="offset_lost",severity="critical"}
        values: _x9 1 stale
    alert_rule_test:
      - {eval_time: 8m, alertname: OffsetwatchCritical}
      - eval_time: 9m
        alertname: OffsetwatchCritical
        exp_alerts: &loss
          - exp_labels: {instance: "a:9640", consumergroup: bill & "co", topic: orders, kind: offset_lost, severity: critical}
            exp_annotations:
              summary: Group "bill & \"co\"" has offset_lost on topic "orders"
              description: >-
                For which records, why, and how to get them back, open http://a:9640/?group=bill+%26+%22co%22
                or run: offsetwatch incidents --url a:9640
              runbook_url: docs/incidents.md#offset_lost
      - {eval_time: 9m, alertname: OffsetwatchWarning}
      - {eval_time: 13m, alertname: OffsetwatchCritical, exp_alerts: *loss}
      - {eval_time: 15m, alertname: OffsetwatchCritical}

  - name: a new loss fires although an old one is still open, and an event that spreads does not
    interval: 1m
    input_series:
      - series: offsetwatch_incidents_open{instance="a:9640",consumergroup="billing",topic="orders",kind="offset_lost",severity="critical"}
        values: 1x4 3x114 4x30
    alert_rule_test:
      - {eval_time: 11m, alertname: OffsetwatchAgain}
      - {eval_time: 119m, alertname: OffsetwatchAgain}
      - eval_time: 120m
        alertname: OffsetwatchAgain
        exp_alerts:
          - exp_labels: {instance: "a:9640", consumergroup: billing, topic: orders, kind: offset_lost, severity: critical}
            exp_annotations:
              summary: Group "billing" has another offset_lost on topic "orders", while an earlier one is still open
              description: "For both, run: offsetwatch incidents --url a:9640"
              runbook_url: docs/alerts.md#offsetwatchagain
      - {eval_time: 131m, alertname: OffsetwatchAgain}

  - name: a group's own labels reach its alerts, so that they can be routed
    interval: 1m
    input_series:
      - series: offsetwatch_incidents_open{instance="a:9640",consumergroup="billing",topic="orders",kind="records_dropped",severity="critical",team="payments"}
        values: 1x69 2x10
      - series: offsetwatch_incident_last_seen_timestamp_seconds{instance="a:9640",consumergroup="billing",topic="orders",kind="records_dropped",severity="critical",team="payments"}
        values: 0x69 4200x10
    promql_expr_test:
      - expr: count by (alertname, team) (ALERTS{consumergroup="billing"})
        eval_time: 71m
        exp_samples:
          - {labels: '{alertname="OffsetwatchCritical",team="payments"}', value: 1}
          - {labels: '{alertname="OffsetwatchAgain",team="payments"}', value: 1}

  - name: an incident that was over before any scrape fires, for five minutes
    interval: 1m
    input_series:
      - series: offsetwatch_incidents_open{instance="a:9640",topic="orders",kind="commit_failed",severity="warning"}
        values: _x10 0x20
      - series: offsetwatch_incident_last_seen_timestamp_seconds{instance="a:9640",topic="orders",kind="commit_failed",severity="warning"}
        values: _x10 590x20
      - series: offsetwatch_incidents_open{instance="a:9640",topic="orders",kind="offset_lost",severity="critical"}
        values: _x20 0x10
      - series: offsetwatch_incident_last_seen_timestamp_seconds{instance="a:9640",topic="orders",kind="offset_lost",severity="critical"}
        values: _x20 1190x10
    alert_rule_test:
      - eval_time: 10m
        alertname: OffsetwatchWarning
        exp_alerts:
          - exp_labels: {instance: "a:9640", topic: orders, kind: commit_failed, severity: warning}
            exp_annotations:
              summary: A reader with no known group has commit_failed on topic "orders"
              description: >-
                For which records, why, and how to get them back, open http://a:9640/?group=
                or run: offsetwatch incidents --url a:9640
              runbook_url: docs/incidents.md#commit_failed
      - {eval_time: 15m, alertname: OffsetwatchWarning}
    promql_expr_test:
      - expr: count(ALERTS{alertname="OffsetwatchCritical",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]

  - name: notes, a probe that fails now and then, a member that stands by, a short restart and other jobs page nobody
    interval: 1m
    input_series:
      - series: offsetwatch_incidents_open{instance="a:9640",consumergroup="billing",topic="orders",kind="commit_failed",severity="info"}
        values: 1x30
      - series: offsetwatch_incident_last_seen_timestamp_seconds{instance="a:9640",consumergroup="billing",topic="orders",kind="commit_failed",severity="info"}
        values: 0+60x30
      - {series: 'offsetwatch_unobserved_total{instance="a:9640",reason="probe_failed"}', values: 0+1x30}
      - {series: 'offsetwatch_blind_seconds{instance="a:9640",reason="probe_failed"}', values: 0 50 110 0x10 30 90 0x14}
      - {series: 'offsetwatch_unobserved_total{instance="a:9640",reason="tls"}', values: 0x30}
      - {series: 'process_start_time_seconds{instance="a:9640"}', values: 0x30}
      - {series: 'offsetwatch_consumer_silence_seconds{instance="a:9640"}', values: 3x30}
      - {series: 'offsetwatch_build_info{instance="a:9640"}', values: 1x30}
      - {series: 'up{instance="a:9640"}', values: 1x5 0 1x24}
      - {series: 'up{instance="b:9100",job="node"}', values: 0x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m}

  - name: a blind spot fires when it first happens, also before the first scrape of a new process
    interval: 1m
    input_series:
      - {series: 'offsetwatch_unobserved_total{instance="a:9640",reason="tls"}', values: 0x19 1x40}
      - {series: 'process_start_time_seconds{instance="a:9640"}', values: 0x39 2390x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: OffsetwatchBlind}
      - eval_time: 20m
        alertname: OffsetwatchBlind
        exp_alerts: &blind
          - exp_labels: {instance: "a:9640", reason: tls, severity: warning}
            exp_annotations:
              summary: offsetwatch at a:9640 has a blind spot (tls)
              description: Records may be lost without an alert. The cause is at the top of http://a:9640/
              runbook_url: docs/alerts.md#offsetwatchblind
      - {eval_time: 39m, alertname: OffsetwatchBlind}
      - {eval_time: 40m, alertname: OffsetwatchBlind, exp_alerts: *blind}

  - name: a hub that cannot poll fires after two minutes, until it can
    interval: 1m
    input_series:
      - {series: 'offsetwatch_unobserved_total{instance="hub:9640",reason="probe_failed"}', values: 0x9 1+2x19 39x10}
      - {series: 'offsetwatch_blind_seconds{instance="hub:9640",reason="probe_failed"}', values: 0x9 0+60x19 0x10}
    alert_rule_test:
      - {eval_time: 11m, alertname: OffsetwatchBlind}
      - eval_time: 12m
        alertname: OffsetwatchBlind
        exp_alerts: &cut_off
          - exp_labels: {instance: "hub:9640", reason: probe_failed, severity: warning}
            exp_annotations:
              summary: offsetwatch at hub:9640 has a blind spot (probe_failed)
              description: Records may be lost without an alert. The cause is at the top of http://hub:9640/
              runbook_url: docs/alerts.md#offsetwatchblind
      - {eval_time: 29m, alertname: OffsetwatchBlind, exp_alerts: *cut_off}
      - {eval_time: 30m, alertname: OffsetwatchBlind}

  - name: the last consumer is missed after 15 minutes, though its group is still remembered
    interval: 1m
    input_series:
      - {series: 'offsetwatch_consumer_silence_seconds{instance="a:9640"}', values: 0x9 0+60x19 1}
      - {series: 'offsetwatch_coordinator_reachable{instance="a:9640",consumergroup="billing"}', values: 1x30}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="OffsetwatchSeesNoConsumer"})', eval_time: 24m}
      - expr: count(ALERTS{alertname="OffsetwatchSeesNoConsumer",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: "{}", value: 1}]
      - {expr: 'count(ALERTS{alertname="OffsetwatchSeesNoConsumer"})', eval_time: 30m}

  - name: a proxy that only forwards stays blind, and sees no consumer
    interval: 1m
    input_series:
      - {series: 'offsetwatch_unobserved_total{instance="a:9640",reason="not_observing"}', values: 1x60}
      - {series: 'offsetwatch_blind_seconds{instance="a:9640",reason="not_observing"}', values: 0+60x60}
      - {series: 'offsetwatch_consumer_silence_seconds{instance="a:9640"}', values: 0+60x60}
    alert_rule_test:
      - {eval_time: 14m, alertname: OffsetwatchSeesNoConsumer}
      - eval_time: 15m
        alertname: OffsetwatchSeesNoConsumer
        exp_alerts:
          - exp_labels: {instance: "a:9640", severity: warning}
            exp_annotations:
              summary: offsetwatch at a:9640 sees no consumer
              description: The application has stopped, goes around the proxy, or sends it TLS that it does not end.
              runbook_url: docs/alerts.md#offsetwatchseesnoconsumer
    promql_expr_test:
      - expr: count(ALERTS{alertname="OffsetwatchBlind",alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: "{}", value: 1}]

  - name: one that stops answering under any job's name, or never did, is down, and then all are gone
    interval: 1m
    input_series:
      - {series: 'offsetwatch_build_info{job="pods",instance="a:9640"}', values: 1x4 stale}
      - {series: 'up{job="pods",instance="a:9640"}', values: 1x4 0x20}
      - {series: 'up{job="monitoring/offsetwatch",instance="b:9640"}', values: _x15 0x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: OffsetwatchDown}
      - eval_time: 7m
        alertname: OffsetwatchDown
        exp_alerts:
          - exp_labels: {job: pods, instance: "a:9640", severity: critical}
            exp_annotations:
              summary: offsetwatch at a:9640 does not answer
              description: Nothing is being watched there. If it is a proxy, its clients may be cut off from Kafka.
              runbook_url: docs/alerts.md#offsetwatchdown
      - {eval_time: 9m, alertname: OffsetwatchGone}
      - eval_time: 10m
        alertname: OffsetwatchGone
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus scrapes no offsetwatch
              description: No other offsetwatch alert can fire.
              runbook_url: docs/alerts.md#offsetwatchgone
    promql_expr_test:
      - expr: count(ALERTS{alertname="OffsetwatchDown",alertstate="firing"})
        eval_time: 17m
        exp_samples: [{labels: "{}", value: 2}]
