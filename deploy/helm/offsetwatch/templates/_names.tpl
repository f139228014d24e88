{{/* Names and addresses, and what the values amount to. A template that answers a question is empty for no. */}}

{{/* It starts with a letter, as a Service's must, and leaves a StatefulSet room for its suffixes. */}}
{{- define "offsetwatch.name" -}}
{{- $name := regexReplaceAll "[.-]+" .Release.Name "-" }}
{{- if not (hasPrefix "offsetwatch" $name) }}{{ $name = print "offsetwatch-" $name }}{{ end }}
{{- if gt (len $name) 40 }}{{ $name = print (trunc 33 $name | trimSuffix "-") "-" (sha256sum $name | trunc 6) }}{{ end }}
{{- $name }}
{{- end }}

{{- define "offsetwatch.labels" -}}
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/part-of: offsetwatch
{{- end }}

{{/* What marks a pod whose sidecar reports to this release's hub. */}}
{{- define "offsetwatch.sidecarLabels" -}}
offsetwatch/hub: {{ include "offsetwatch.name" . }}-hub
offsetwatch/hub-namespace: {{ quote .Release.Namespace }}
{{- end }}

{{- define "offsetwatch.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "offsetwatch.tokenSecret" -}}
{{ .Values.tokenSecret | default (print (include "offsetwatch.name" .) "-token") }}
{{- end }}

{{- define "offsetwatch.webhookSecret" -}}
{{ if .Values.webhook.url }}{{ include "offsetwatch.name" . }}-webhook{{ else }}{{ .Values.webhook.secret }}{{ end }}
{{- end }}

{{/* Without a slash at its end. */}}
{{- define "offsetwatch.pageUrl" -}}
{{- $service := printf "http://%s-hub.%s.svc:9640" (include "offsetwatch.name" .) .Release.Namespace }}
{{- .Values.pageUrl | default $service | trimSuffix "/" }}
{{- end }}

{{- define "offsetwatch.anyHost" }}{{ if .Values.ipv6 }}[::]{{ end }}{{ end }}

{{- define "offsetwatch.hasJournal" -}}
{{ if or .Values.journal.enabled .Values.journal.createTopic .Values.injection.enabled }}yes{{ end }}
{{- end }}

{{- define "offsetwatch.hasTls" -}}
{{ if or .Values.tls.enabled .Values.tls.caSecret .Values.tls.certSecret }}yes{{ end }}
{{- end }}

{{- define "offsetwatch.hasPodMonitor" -}}
{{ if or .Values.podMonitor.enabled .Values.prometheusRule.enabled }}yes{{ end }}
{{- end }}

{{/* Takes a value's name and its brokers, as a text or a list. Gives them with commas. */}}
{{- define "offsetwatch.brokers" -}}
{{- $brokers := last . | join "," | nospace }}
{{- range splitList "," $brokers }}
  {{- $port := splitList ":" . | last | atoi }}
  {{- if not (and (regexMatch `^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]+$` .) (gt $port 0) (lt $port 65536)) }}
    {{- fail (printf "%s: %q is not HOST:PORT, such as kafka:9092" (first $) .) }}
  {{- end }}
{{- end }}
{{- $brokers }}
{{- end }}

{{- define "offsetwatch.bootstrap" -}}
{{- if not .Values.bootstrap }}{{ fail "bootstrap is missing: give the brokers, as in --set bootstrap=kafka:9092" }}{{ end }}
{{- include "offsetwatch.brokers" (list "bootstrap" .Values.bootstrap) }}
{{- end }}

{{- define "offsetwatch.journalBootstrap" -}}
{{- include "offsetwatch.brokers" (list "journal.bootstrap" (.Values.journal.bootstrap | default (include "offsetwatch.bootstrap" .))) }}
{{- end }}

{{/* Takes the root and brokers. In another namespace, a bare Service name would lead nowhere, or to another Kafka. */}}
{{- define "offsetwatch.fromAnyNamespace" -}}
{{- $brokers := list }}
{{- range splitList "," (last .) }}
  {{- $isBare := and (regexMatch `^[^.\[]+$` .) (not (hasPrefix "localhost:" .)) }}
  {{- $brokers = append $brokers (ternary (replace ":" (printf ".%s.svc:" (first $).Release.Namespace) .) . $isBare) }}
{{- end }}
{{- join "," $brokers }}
{{- end }}
