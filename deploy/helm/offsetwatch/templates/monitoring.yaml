{{/*
Takes the root and a text with queries, and limits them to this release's jobs. The hub repeats what its proxies
find, so incidents are taken from it alone. Single quotes need no escape in YAML or JSON.
*/}}
{{- define "offsetwatch.ownSeries" -}}
{{- $root := first . }}
{{- $job := print $root.Release.Namespace "/" (include "offsetwatch.name" $root) }}
{{- $hub := printf "job='%s-hub'" $job }}{{ $all := printf "job=~'%s-(hub|hop|sidecar)'" $job }}
{{- $incidents := ternary $all $hub (empty (include "offsetwatch.hasJournal" $root)) }}
{{- $text := regexReplaceAll `\b(offsetwatch_\w+)([^\w{])` (last . | replace "up == " "up{} == ") "${1}{}${2}" }}
{{- $text = regexReplaceAll `\b(offsetwatch_\w+|up)\{` $text (print "${1}{" $all ",") }}
{{- $text = regexReplaceAll (print `(offsetwatch_(incident|damaged|missing)\w+\{)` (regexQuoteMeta $all)) $text (print "${1}" $incidents) }}
{{- replace ",}" "}" $text | replace (print "absent(offsetwatch_build_info{" $all) (print "absent(offsetwatch_build_info{" $hub) }}
{{- end }}

{{- $name := include "offsetwatch.name" . }}
{{- $selectors := dict "hub" (dict "app.kubernetes.io/name" (print $name "-hub")) }}
{{- if .Values.hop.enabled }}{{ $_ := set $selectors "hop" (dict "app.kubernetes.io/name" $name) }}{{ end }}
{{- if .Values.injection.enabled }}{{ $_ := set $selectors "sidecar" (include "offsetwatch.sidecarLabels" . | fromYaml) }}{{ end }}
{{- /* Unless a hop reports for itself, the hub's page has everything. A sidecar's own is usually closed. */}}
{{- $page := include "offsetwatch.pageUrl" . }}
{{- $hubHasAll := or (include "offsetwatch.hasJournal" .) (not .Values.hop.enabled) }}
{{- $labels := include "offsetwatch.labels" . | fromYaml }}

{{- if include "offsetwatch.hasPodMonitor" . }}
{{- range $role, $selector := $selectors }}
---
# The Operator names its job NAMESPACE/NAME, which the rules select.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- merge (dict) $.Values.podMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  {{- if eq $role "sidecar" }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  podMetricsEndpoints:
    - {port: offsetwatch, path: /metrics, interval: {{ $.Values.podMonitor.interval }}}
{{- end }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- $runbook := print $page "/?doc=${1}" }}
{{- with .Values.prometheusRule.docsUrl }}{{ $runbook = print (trimSuffix "/" .) "/${1}.md" }}{{ end }}
{{- $rules := include "offsetwatch.ownSeries" (list . (.Files.Get "files/alerts.yaml")) }}
{{- $rules = regexReplaceAll `runbook_url: docs/(\w+)\.md` $rules (print "runbook_url: " $runbook) }}
{{- $rules = $rules | replace "scrapes no offsetwatch" (printf "does not scrape %s-hub" $name) | replace "No other offsetwatch alert" "No alert on its incidents" }}
{{- if $hubHasAll }}
  {{- $rules = $rules | replace "is at the top" "is in its log, or at the top" | replace "http://{{ $labels.instance }}" $page | replace "--url {{ $labels.instance }}" (print "--url " $page) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge (dict) .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec: {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
{{- $text := .Files.Get "files/dashboard.json" }}
{{- if include "offsetwatch.hasPodMonitor" . }}{{ $text = include "offsetwatch.ownSeries" (list . $text) }}{{ end }}
{{- if and $hubHasAll (include "offsetwatch.hasPodMonitor" .) }}{{ $text = replace "http://${__value.raw}" $page $text }}{{ end }}
{{- $release := print .Release.Namespace "/" .Release.Name }}
{{- /* Grafana refuses two with one uid, and its loader puts the files of all namespaces into one folder. */}}
{{- $uid := print "offsetwatch-" (sha256sum $release | trunc 12) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge (dict) .Values.dashboard.labels $labels | toYaml | nindent 4 }}
data:
  {{ $uid }}.json: {{ merge (dict "uid" $uid "title" (printf "offsetwatch (%s)" $release)) (mustFromJson $text) | toJson | toJson }}
{{- end }}
