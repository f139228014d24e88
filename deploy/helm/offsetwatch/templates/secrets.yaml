{{- if not .Values.tokenSecret }}
{{- $name := include "offsetwatch.tokenSecret" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
data:
  {{- /* An upgrade keeps the one that is there, also if someone has changed it. */}}
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" "" | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- with .Values.webhook.url }}
{{- if $.Values.webhook.secret }}{{ fail "webhook.url and webhook.secret both give the URL; give one" }}{{ end }}
{{- if not (regexMatch "^https?://" .) }}{{ fail "webhook.url does not start with http:// or https://" }}{{ end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "offsetwatch.webhookSecret" $ }}
  labels: {{- include "offsetwatch.labels" $ | nindent 4 }}
data:
  url: {{ b64enc . | quote }}
{{- end }}
