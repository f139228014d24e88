# Written by scripts/generate-deploy from config/offsetwatch.toml.
admin.gauges: a value
admin.hosts: a value
admin.listen: a value
admin.token_file: a value
broker_tls.ca: a value
broker_tls.ca_password: a value
broker_tls.cert: a value
broker_tls.enabled: true or false
broker_tls.key: a value
broker_tls.password: a value
checkpoint.interval: a duration such as 30s
detect.abandoned_after: a duration such as 30s
detect.commit_failing_after: a duration such as 30s
detect.commit_stalled_after: a duration such as 30s
detect.loss_open_for: a duration such as 30s
detect.retention_horizon: a duration such as 30s
detect.transaction_blocked_after: a duration such as 30s
groups.abandoned_after: a duration such as 30s
groups.client_id: a value
groups.commit_failing_after: a duration such as 30s
groups.commit_stalled_after: a duration such as 30s
groups.delivery_limit: a number above 0
groups.ignore: a value
groups.labels: a value
groups.name: a value
groups.retention_horizon: a duration such as 30s
groups.strict: true or false
groups.transaction_blocked_after: a duration such as 30s
history.max_age: a duration such as 30s
history.max_size: a size such as 256MiB
history.state_dir: a value
hub.bootstrap: a value
hub.dormant_after: a duration such as 30s
hub.ignore_groups: a value
hub.look_back: a duration such as 30s
hub.poll_groups: a value
journal.bootstrap: a value
journal.command_config: a value
journal.topic: a value
log.level: a value
probe.enabled: true or false
probe.interval: a duration such as 30s
proxy.advertise: a value
proxy.allow_unverified_clients: true or false
proxy.bootstrap: a value
proxy.broker_ports: a value
proxy.connect_timeout: a duration such as 30s
proxy.drain_timeout: a duration such as 30s
proxy.intercept_ports: a value
proxy.listen: a value
proxy.max_connections: a number above 0
proxy.observe: true or false
proxy.routes: a value
proxy.run_as: a number above 0
proxy.threads: a number above 0
proxy.transparent: true or false
stdout.format: a value
tls.ca_password: a value
tls.cert: a value
tls.client_ca: a value
tls.key: a value
tls.password: a value
webhook.blind_after: a duration such as 30s
webhook.format: a value
webhook.min_severity: a value
webhook.page_url: a value
webhook.timeout: a duration such as 30s
webhook.url: a value
