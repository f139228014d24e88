{{/* Settings and Secrets become variables, which need no ConfigMap in a sidecar's namespace, and which `kubectl exec` has too. */}}

{{/* For each kind of Secret, the settings that name its files. A pod waits for those without which nothing can be forwarded. */}}
{{- define "offsetwatch.secretKinds" -}}
token:
  optional: true
  settings: {admin.token_file: /etc/offsetwatch/token/token}
client:
  optional: true
  settings: {command_config: /etc/offsetwatch/client/client.properties}
journal:
  optional: true
  settings: {journal.command_config: /etc/offsetwatch/journal/client.properties}
webhook:
  optional: true
  settings: {webhook.url: "file:/etc/offsetwatch/webhook/url"}
ca:
  settings: {broker_tls.ca: /etc/offsetwatch/ca/{{ .Values.tls.keys.ca }}}
cert:
  settings:
    broker_tls.cert: /etc/offsetwatch/cert/{{ .Values.tls.keys.cert }}
    broker_tls.key: /etc/offsetwatch/cert/{{ .Values.tls.keys.key }}
listener:
  settings: {tls.cert: /etc/offsetwatch/listener/tls.crt, tls.key: /etc/offsetwatch/listener/tls.key}
client-ca:
  settings: {tls.client_ca: /etc/offsetwatch/client-ca/ca.crt}
{{- end }}

{{/* Takes the root, and the name of a Secret for each kind. Gives their settings, mounts and volumes. */}}
{{- define "offsetwatch.secrets" -}}
{{- $kinds := include "offsetwatch.secretKinds" (first .) | fromYaml }}
{{- $settings := dict }}{{ $mounts := list }}{{ $volumes := list }}
{{- range $kind, $secret := last . }}{{ if $secret }}
  {{- $name := print "offsetwatch-" $kind }}
  {{- $settings = merge $settings (get $kinds $kind).settings }}
  {{- $mounts = append $mounts (dict "name" $name "mountPath" (print "/etc/offsetwatch/" $kind) "readOnly" true) }}
  {{- $volumes = append $volumes (dict "name" $name "secret" (set (pick (get $kinds $kind) "optional") "secretName" $secret)) }}
{{- end }}{{ end }}
{{- dict "settings" $settings "mounts" $mounts "volumes" $volumes | toYaml }}
{{- end }}

{{/*
Takes the root and the name of a section of the values. Gives the user's settings for that process, by their full keys.
A sidecar that is given a wrong one exits, and its application then never starts. So they are checked here.
*/}}
{{- define "offsetwatch.settings" -}}
{{- $root := first . }}
{{- $known := $root.Files.Get "files/settings.yaml" | fromYaml }}
{{- $fromValues := `^(journal|tls|broker_tls)\.|^(admin\.(listen|token_file)|history\.state_dir|hub\.bootstrap|webhook\.(url|format|page_url)|proxy\.(bootstrap|routes|transparent|listen|broker_ports|advertise|allow_unverified_clients|intercept_ports|run_as))$` }}
{{- $settings := dict }}
{{- range $sections := list $root.Values.settings (get $root.Values (last .)).settings }}
  {{- range $section, $values := $sections }}{{ range $name, $value := $values }}
    {{- $key := print $section "." $name }}
    {{- if regexMatch $fromValues $key }}{{ fail (printf "settings: the chart sets %s from its other values" $key) }}{{ end }}
    {{- include "offsetwatch.checkSetting" (list $known $key $value) }}
    {{- $_ := set $settings $key $value }}
  {{- end }}{{ end }}
{{- end }}
{{- range $rule := $root.Values.groups }}
  {{- if not (or $rule.name $rule.client_id) }}{{ fail "groups: a rule has no name and no client_id" }}{{ end }}
  {{- range $name, $value := $rule }}{{ include "offsetwatch.checkSetting" (list $known (print "groups." $name) $value) }}{{ end }}
{{- end }}
{{- with $root.Values.groups }}{{ $_ := set $settings "groups" . }}{{ end }}
{{- toYaml $settings }}
{{- end }}

{{- define "offsetwatch.checkSetting" -}}
{{- $key := index . 1 }}{{ $value := toJson (last .) }}{{ $form := get (first .) $key }}
{{- $patterns := dict
  "a duration such as 30s" `^"([0-9]+(ms|s|m|h|d) ?)+"$`
  "a size such as 256MiB" `^"[0-9.]+ ?[KMGT]i?B"$`
  "true or false" `^"?(true|false)"?$`
  "a number above 0" `^"?[1-9][0-9]*"?$` }}
{{- if not $form }}
  {{- fail (printf "%s is not a setting; config/offsetwatch.toml lists them" $key) }}
{{- else if or (has $value (list "null" `""`)) (not (regexMatch (get $patterns $form) $value)) }}
  {{- fail (printf "%s: %s is not %s" $key $value $form) }}
{{- end }}
{{- end }}

{{/* Takes settings by their full keys. Kubernetes would expand a $ that is not doubled. */}}
{{- define "offsetwatch.env" -}}
{{- $variables := list }}
{{- range $key, $value := . }}
  {{- $text := ternary $value (include "offsetwatch.toml" $value) (kindIs "string" $value) | replace "$" "$$" }}
  {{- if gt (len $text) 65536 }}{{ fail (printf "%s is longer than 64 KiB; use patterns for names" $key) }}{{ end }}
  {{- $variables = append $variables (dict "name" (print "OFFSETWATCH__" (replace "." "__" $key | upper)) "value" $text) }}
{{- end }}
{{- toYaml $variables }}
{{- end }}

{{/* On one line, which toToml cannot do. */}}
{{- define "offsetwatch.toml" -}}
{{- $items := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}{{ $items = append $items (print (toJson $key) " = " (include "offsetwatch.toml" $value)) }}{{ end }}
  {{- print "{" (join ", " $items) "}" }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $items = append $items (include "offsetwatch.toml" .) }}{{ end }}
  {{- print "[" (join ", " $items) "]" }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}

{{/* What goes with the Secret of the kind `webhook`. */}}
{{- define "offsetwatch.webhookSettings" -}}
{{- if include "offsetwatch.webhookSecret" . }}
webhook.format: {{ .Values.webhook.format }}
{{- end }}
{{- end }}
