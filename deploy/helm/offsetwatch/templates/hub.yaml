{{- $name := print (include "offsetwatch.name" .) "-hub" }}
{{- $names := merge (include "offsetwatch.ownSecrets" . | fromYaml) (dict "cert" .Values.tls.certSecret "webhook" (include "offsetwatch.webhookSecret" .)) }}
{{- $secrets := include "offsetwatch.secrets" (list . $names) | fromYaml }}
{{- $settings := merge (include "offsetwatch.settings" (list . "hub") | fromYaml) $secrets.settings (include "offsetwatch.webhookSettings" . | fromYaml) }}
{{- if or .Values.pageUrl $names.webhook }}{{ $_ := set $settings "webhook.page_url" (print (include "offsetwatch.pageUrl" .) "/") }}{{ end }}
{{- /* A quarter of the volume stays free. */}}
{{- $settings = merge $settings (dict "history.max_size" (printf "%dMiB" (mul 768 (trimSuffix "Gi" .Values.hub.storage.size | atoi)))) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.hub.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {{- include "offsetwatch.podLabels" (list . $name) | nindent 8 }}
      annotations: {{- include "offsetwatch.scrapeAnnotations" . | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: 15
      {{- include "offsetwatch.podSpec" . | nindent 6 }}
      volumes: {{- toYaml $secrets.volumes | nindent 8 }}
      containers:
        - name: offsetwatch
          image: {{ include "offsetwatch.image" . | quote }}
          args:
            - hub
            {{- include "offsetwatch.brokerArgs" . | nindent 12 }}
            - --admin={{ include "offsetwatch.anyHost" . }}:9640
            # What polling has seen is nowhere else.
            - --state-dir=/var/lib/offsetwatch/state
          env: {{- concat (include "offsetwatch.env" $settings | fromYamlArray) .Values.pods.env | toYaml | nindent 12 }}
          ports:
            - {name: offsetwatch, containerPort: 9640}
          volumeMounts:
            - {name: state, mountPath: /var/lib/offsetwatch}
            {{- toYaml $secrets.mounts | nindent 12 }}
          # It answers once it has read its state folder. Neither probe waits for Kafka.
          startupProbe:
            httpGet: {path: /readyz, port: 9640}
            periodSeconds: 2
            failureThreshold: 90
          {{- include "offsetwatch.livenessProbe" . | nindent 10 }}
          resources: {{- toYaml .Values.hub.resources | nindent 12 }}
          {{- include "offsetwatch.containerSpec" . | nindent 10 }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.hub.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.hub.storage.size }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports:
    - {name: admin, port: 9640}
