{{/* What the pods of the hub, the hop and the job share. */}}

{{/* Takes the root and the workload's name. */}}
{{- define "offsetwatch.podLabels" -}}
{{- $own := set (include "offsetwatch.labels" (first .) | fromYaml) "app.kubernetes.io/name" (last .) }}
{{- merge $own (first .).Values.pods.labels | toYaml }}
{{- end }}

{{/* With a PodMonitor as well, a Prometheus that heeds these would scrape twice. */}}
{{- define "offsetwatch.scrapeAnnotations" -}}
{{- $own := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9640" }}
{{- merge (dict) .Values.pods.annotations (ternary (dict) $own (not (empty (include "offsetwatch.hasPodMonitor" .)))) | toYaml }}
{{- end }}

{{- define "offsetwatch.podSpec" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.pods.serviceAccount }}{{ if or .name .annotations }}
serviceAccountName: {{ .name | default (include "offsetwatch.name" $) | quote }}
{{- end }}{{ end }}
securityContext:
  runAsNonRoot: true
  {{- with .Values.pods.runAsUser }}
  runAsUser: {{ int64 . }}
  {{- end }}
  {{- with .Values.pods.fsGroup }}
  fsGroup: {{ int64 . }}
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values.pods "nodeSelector" "tolerations" "affinity" "priorityClassName" }}{{ if $value }}
{{ dict $key $value | toYaml }}
{{- end }}{{ end }}
{{- end }}

{{- define "offsetwatch.containerSpec" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- with .Values.pods.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Patient, because the restart of a proxy resets every connection. */}}
{{- define "offsetwatch.livenessProbe" -}}
livenessProbe:
  httpGet: {path: /healthz, port: 9640}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* How the hub and the hop reach Kafka, as items of `args`. */}}
{{- define "offsetwatch.brokerArgs" -}}
- --bootstrap={{ include "offsetwatch.bootstrap" . }}
{{- if include "offsetwatch.hasTls" . }}
- --broker-tls
{{- end }}
{{- if include "offsetwatch.hasJournal" . }}
- --set=journal.bootstrap={{ include "offsetwatch.journalBootstrap" . }}
- --set=journal.topic={{ .Values.journal.topic }}
{{- end }}
{{- end }}

{{/* The Secrets that go with those, by their kinds. */}}
{{- define "offsetwatch.ownSecrets" -}}
token: {{ include "offsetwatch.tokenSecret" . | quote }}
ca: {{ quote .Values.tls.caSecret }}
client: {{ quote .Values.clientSecret }}
{{- if include "offsetwatch.hasJournal" . }}
journal: {{ quote .Values.journal.clientSecret }}
{{- end }}
{{- end }}
