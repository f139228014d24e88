{{- with .Values.pods.serviceAccount }}{{ if .annotations }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name | default (include "offsetwatch.name" $) | quote }}
  labels: {{- include "offsetwatch.labels" $ | nindent 4 }}
  annotations: {{- toYaml .annotations | nindent 4 }}
{{- end }}{{ end }}
