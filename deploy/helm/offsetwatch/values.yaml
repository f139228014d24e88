# docs/kubernetes.md shows how to use these. Only `bootstrap` is required.
# A release with another name than offsetwatch, such as east, has objects like offsetwatch-east-hub.

# The brokers of one cluster: HOST:PORT, or a list of them.
# Pods in other namespaces get a bare Service name with the release's namespace added.
bootstrap: ""

image:
  repository: offsetwatch
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. A pod that gets a sidecar looks for them in its own namespace.
  pullSecrets: []

# Listens on [::] instead of 0.0.0.0, for clusters whose pods have only IPv6 addresses.
ipv6: false

# Where people reach the hub's page, for the links in alerts and webhooks. The default is the hub's Service.
pageUrl: ""

# An existing Secret whose key `token` guards the page and the API. Without it the chart generates one,
# which upgrades keep.
tokenSecret: ""

# TLS towards the brokers, from existing Secrets with PEM files. Naming a Secret turns it on.
# Proxies take TLS for the application's traffic from here alone, even if a client.properties says SASL_SSL.
tls:
  # Alone, this trusts the public roots.
  enabled: false
  caSecret: ""
  # The hub's client certificate. No proxy gets it.
  certSecret: ""
  # The keys within those Secrets, and within the ones that the hop and the sidecars name.
  keys: {ca: ca.crt, cert: tls.crt, key: tls.key}

# An existing Secret whose key `client.properties` has the SASL login of the hub, the hop and the job.
# All of its keys are files in /etc/offsetwatch/client.
clientSecret: ""

# Settings of config/offsetwatch.toml for every process, such as {detect: {commit_stalled_after: 10m}}.
# The chart refuses unknown keys and malformed values.
settings: {}

# The [[groups]] rules of that file, such as [{name: billing, strict: true}]. They may take up to 64 KiB.
groups: []

hub:
  # Each has its own volume, reads everything, and sends its own alerts.
  replicas: 1
  # These win over `settings`.
  settings: {}
  # An upgrade cannot change these.
  storage:
    size: 4Gi
    # The default is the cluster's.
    className: ""
  # The memory limit has room for a million partitions, and the request for half as many.
  # Catching up takes a whole core if there is one.
  resources:
    requests: {cpu: 550m, memory: 512Mi}
    limits: {memory: 1Gi}

# The topic through which proxies tell the hub what they see. `createTopic` and injection turn it on too.
journal:
  enabled: false
  # Releases whose journals share a cluster each need their own.
  topic: offsetwatch-journal
  # Another cluster for it, and a Secret like `clientSecret` that is mounted at /etc/offsetwatch/journal.
  bootstrap: ""
  clientSecret: ""
  # Runs a job that creates the topic, unless it exists. It uses the hub's credentials, which then need the
  # ACL Create on the topic. If the job fails, delete it and upgrade again.
  createTopic: false
  job:
    # It needs bash and /opt/kafka/bin/kafka-topics.sh. That is a Java tool, so a client key must be PKCS#8,
    # and MSK's IAM login needs an image with AWS's library.
    image: apache/kafka:4.4.0
    partitions: 12
    # 0 leaves it to the brokers.
    replicationFactor: 0
    retentionDays: 7
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 512Mi}

# Where the hub posts incidents: an existing Secret with the key `url`, or a URL that the chart puts into one.
# Without a journal, the hop posts its own too.
webhook:
  secret: ""
  url: ""
  # json, alertmanager or slack.
  format: json

# A native sidecar for each pod with the label offsetwatch/inject.
injection:
  enabled: false
  # false leaves out the MutatingAdmissionPolicy, for clusters that lack it. The patches remain.
  # That API is on from Kubernetes 1.36. In 1.34 and 1.35, the API server needs
  # --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true.
  policy: true
  # The label's value. The default is "true", or the release's name if another release has taken that.
  label: ""
  # Limits the policy to the namespaces that match.
  namespaceSelector: {}
  # From here to tokenSecret, a pod's annotation overrides the value, as offsetwatch/ca-secret does caSecret.
  # The Secrets are those of the pod's namespace. A pod waits for a missing CA or certificate, but starts
  # without the others.

  # gateway, which meets the Pod Security level `restricted`, or transparent, which needs `privileged`.
  mode: gateway
  # Transparent mode: every port that a broker advertises, such as "9092,9100-9110". The default is those of `bootstrap`.
  ports: ""
  # Gateway mode: a variable that is set to the sidecar's address in the pod's containers.
  bootstrapVariable: ""
  # The brokers' CA, by default the name in tls.caSecret, and the application's client certificate.
  # Either turns TLS on, and a transparent sidecar then does not fail open.
  caSecret: ""
  certSecret: ""
  # A client.properties for the sidecar's own connections, and one for the journal alone.
  clientSecret: ""
  journalSecret: ""
  # Without it, a sidecar's own page and API are closed.
  tokenSecret: ""
  settings: {}
  # A CPU limit would delay the traffic. Only if all of a pod's containers have one does the sidecar take
  # the first one's. A Guaranteed pod becomes Burstable, unless these requests equal the limits.
  resources:
    requests: {cpu: 70m, memory: 32Mi}
    limits: {memory: 320Mi}

# One gateway for many applications.
hop:
  enabled: false
  # The host that clients are told. The default is the hop's Service.
  advertise: ""
  # The client certificate that it shows the brokers, on behalf of everyone who connects.
  certSecret: ""
  allowUnverifiedClients: false
  # TLS from clients: a Secret with tls.crt and tls.key, and one with the ca.crt that verifies clients.
  listenerSecret: ""
  clientCaSecret: ""
  settings: {}
  # Keep it above proxy.drain_timeout.
  terminationGracePeriodSeconds: 35
  resources:
    requests: {cpu: 550m, memory: 96Mi}
    limits: {memory: 512Mi}
  # An eviction would cut off every client, so this holds up the drain of the hop's node until
  # `kubectl rollout restart` has moved the hop. Turn it off if nodes must drain unattended.
  podDisruptionBudget:
    enabled: true
  networkPolicy:
    enabled: true
    # Who may reach the Kafka ports: the pods of the release's namespace.
    clients: [{podSelector: {}}]
    # Who may reach the page and the metrics: the pods of any namespace.
    monitors: [{namespaceSelector: {}}]

# For the Prometheus Operator. Give each the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s

# It turns the PodMonitor on too, since its rules select that one's jobs. With a journal, they take incidents
# only from the hub, so a loss pages once.
prometheusRule:
  enabled: false
  labels: {}
  # A copy of the docs folder for the runbook links. The default is the manual that the hub serves,
  # which does not open while the hub is down.
  docsUrl: ""

# A ConfigMap for Grafana's dashboard loader.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# For the pods of the hub, the hop and the job.
pods:
  labels: {}
  annotations: {}
  # For MSK's IAM login, give keys here or a role in serviceAccount.
  env: []
  envFrom: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # Set these to null where the platform assigns them. The user is a gateway sidecar's too.
  runAsUser: 19092
  fsGroup: 19092
  serviceAccount:
    # An existing one. Or give annotations, such as a cloud role's, and the chart creates one with them.
    name: ""
    annotations: {}
