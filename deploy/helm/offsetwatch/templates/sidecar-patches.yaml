{{- if .Values.injection.enabled }}
{{- $names := include "offsetwatch.sidecarSecrets" . | fromYaml }}
{{- $secrets := include "offsetwatch.secrets" (list . $names) | fromYaml }}
{{- $settings := merge $secrets.settings (include "offsetwatch.closedApi" . | fromYaml) }}
{{- $brokers := list
  (print "--set=journal.bootstrap=" (include "offsetwatch.fromAnyNamespace" (list . (include "offsetwatch.journalBootstrap" .))))
  (print "--bootstrap=" (include "offsetwatch.fromAnyNamespace" (list . (include "offsetwatch.bootstrap" .)))) }}
# Strategic merge patches that add the sidecar to a workload, where no policy does.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "offsetwatch.name" . }}-sidecar
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
data:
  {{- range $mode, $args := dict "gateway" $brokers "transparent" (append $brokers (print "--intercept-ports=" (include "offsetwatch.interceptedPorts" .))) }}
  {{ $mode }}: |
    spec:
      template:
        metadata:
          labels: {{- include "offsetwatch.sidecarLabels" $ | nindent 12 }}
        spec:
          {{- with $secrets.volumes }}
          volumes: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with $.Values.image.pullSecrets }}
          imagePullSecrets:
            {{- range . }}
            - name: {{ quote . }}
            {{- end }}
          {{- end }}
          initContainers:
            - {{ include "offsetwatch.sidecar" (dict "root" $ "mode" $mode "args" $args "settings" $settings "mounts" $secrets.mounts) | indent 14 | trim }}
  {{- end }}
{{- end }}
