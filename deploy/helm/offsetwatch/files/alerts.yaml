# Prometheus alert rules for offsetwatch. docs/alerts.md says how to load them, and how to point the
# runbook links at your copy of the docs.
groups:
  - name: offsetwatch
    rules:
      # These two read gauges, since increase() misses a counter that is born at 1. The second half
      # catches an incident that was over between two scrapes, and the ranges outlast a pod that dies.
      - alert: OffsetwatchCritical
        expr: |
          max_over_time(offsetwatch_incidents_open{severity="critical"}[5m]) > 0
          or time() - max_over_time(offsetwatch_incident_last_seen_timestamp_seconds{severity="critical"}[5m]) < 300
        labels: {severity: critical}
        annotations: &incident
          summary: >-
            {{ if $labels.consumergroup }}Group {{ printf "%q" $labels.consumergroup }}{{ else }}A reader with no
            known group{{ end }} has {{ $labels.kind }} on topic {{ printf "%q" $labels.topic }}
          description: >-
            For which records, why, and how to get them back, open
            http://{{ $labels.instance }}/?group={{ urlquery $labels.consumergroup }}
            or run: offsetwatch incidents --url {{ $labels.instance }}
          runbook_url: docs/incidents.md#{{ $labels.kind }}

      - alert: OffsetwatchWarning
        expr: |
          max_over_time(offsetwatch_incidents_open{severity="warning"}[5m]) > 0
          or time() - max_over_time(offsetwatch_incident_last_seen_timestamp_seconds{severity="warning"}[5m]) < 300
        labels: {severity: warning}
        annotations: *incident

      # A loss keeps its alert firing until it is recovered or accepted, which would hide the next of its kind.
      - alert: OffsetwatchAgain
        expr: |
          offsetwatch_incidents_open{severity=~"critical|warning"} > offsetwatch_incidents_open offset 10m
          and offsetwatch_incidents_open offset 1h > 0
        annotations:
          summary: >-
            Group {{ printf "%q" $labels.consumergroup }} has another {{ $labels.kind }} on topic
            {{ printf "%q" $labels.topic }}, while an earlier one is still open
          description: "For both, run: offsetwatch incidents --url {{ $labels.instance }}"
          runbook_url: docs/alerts.md#offsetwatchagain

      # The first two parts are for traffic that went unread, even once, and also before the first scrape of a
      # process. A port scan hides nothing. What a later attempt makes up for, as after a broker's restart, counts
      # only when it lasts, which is the third part.
      - alert: OffsetwatchBlind
        expr: |
          increase(offsetwatch_unobserved_total{reason!~"probe_.*|not_kafka"}[10m]) > 0
          or (
            offsetwatch_unobserved_total{reason!~"probe_.*|not_kafka"} > 0
            and on (job, instance) time() - process_start_time_seconds < 600
          )
          or offsetwatch_blind_seconds >= 120
        labels: {severity: warning}
        annotations:
          summary: offsetwatch at {{ $labels.instance }} has a blind spot ({{ $labels.reason }})
          description: Records may be lost without an alert. The cause is at the top of http://{{ $labels.instance }}/
          runbook_url: docs/alerts.md#offsetwatchblind

      # A member that stands by without partitions still sends heartbeats. A hub has no such series.
      - alert: OffsetwatchSeesNoConsumer
        expr: offsetwatch_consumer_silence_seconds >= 900
        labels: {severity: warning}
        annotations:
          summary: offsetwatch at {{ $labels.instance }} sees no consumer
          description: The application has stopped, goes around the proxy, or sends it TLS that it does not end.
          runbook_url: docs/alerts.md#offsetwatchseesnoconsumer

      # A target is offsetwatch by its job's name, or by what it has answered before.
      - alert: OffsetwatchDown
        expr: |
          up{job=~".*offsetwatch.*"} == 0
          or (up == 0 and on (job, instance) last_over_time(offsetwatch_build_info[6h]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: offsetwatch at {{ $labels.instance }} does not answer
          description: Nothing is being watched there. If it is a proxy, its clients may be cut off from Kafka.
          runbook_url: docs/alerts.md#offsetwatchdown

      - alert: OffsetwatchGone
        expr: absent(offsetwatch_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus scrapes no offsetwatch
          description: No other offsetwatch alert can fire.
          runbook_url: docs/alerts.md#offsetwatchgone
