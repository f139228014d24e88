{{- define "offsetwatch.topicJob" -}}
{{- $journal := .Values.journal }}
{{- /* As in offsetwatch, the journal's own client.properties stands alone. */}}
{{- $names := ternary (dict "client" .Values.clientSecret "ca" .Values.tls.caSecret "cert" .Values.tls.certSecret) (dict "journal" $journal.clientSecret) (empty $journal.clientSecret) }}
{{- $secrets := include "offsetwatch.secrets" (list . $names) | fromYaml }}
{{- $files := $secrets.settings -}}
metadata:
  labels: {{- include "offsetwatch.podLabels" (list . (print (include "offsetwatch.name" .) "-topic")) | nindent 4 }}
  annotations: {{- toYaml .Values.pods.annotations | nindent 4 }}
spec:
  restartPolicy: Never
  {{- include "offsetwatch.podSpec" . | nindent 2 }}
  volumes: {{- append $secrets.volumes (dict "name" "tmp" "emptyDir" (dict "medium" "Memory")) | toYaml | nindent 4 }}
  containers:
    - name: create-topic
      image: {{ quote $journal.job.image }}
      workingDir: /tmp
      command:
        - bash
        - -euc
        - |
          cat {{ get $files "journal.command_config" | default (get $files "command_config") | default "/dev/null" }} >client.properties
          {{- if and (include "offsetwatch.hasTls" .) (not $journal.clientSecret) }}
          # The chart's TLS values win over the file, as they do in offsetwatch.
          add() { printf '\n%s' "$@" >>client.properties; }
          if grep -Eiq '^ *security\.protocol[ =:]+SASL' client.properties; then add security.protocol=SASL_SSL; else add security.protocol=SSL; fi
          {{- with get $files "broker_tls.ca" }}
          sed -i '/^ *ssl\.truststore\.password/d' client.properties
          add ssl.truststore.type=PEM ssl.truststore.location={{ . }}
          {{- end }}
          {{- with get $files "broker_tls.cert" }}
          { cat {{ get $files "broker_tls.key" }}; echo; cat {{ . }}; } >keystore.pem
          sed -Ei '/^ *ssl\.(keystore|key)\.password/d' client.properties
          add ssl.keystore.type=PEM ssl.keystore.location=keystore.pem
          {{- end }}
          {{- end }}
          exec /opt/kafka/bin/kafka-topics.sh --command-config client.properties "$@"
        - create-topic
      args:
        - --bootstrap-server={{ include "offsetwatch.journalBootstrap" . }}
        - --create
        - --if-not-exists
        - --topic={{ $journal.topic }}
        - --partitions={{ int $journal.job.partitions }}
        {{- with $journal.job.replicationFactor }}
        - --replication-factor={{ int . }}
        {{- end }}
        # Compaction would erase the offset from before a loss.
        - --config=cleanup.policy=delete
        - --config=retention.ms={{ mul $journal.job.retentionDays 86400000 }}
        - --config=message.timestamp.type=LogAppendTime
      env: {{- prepend .Values.pods.env (dict "name" "LOG_DIR" "value" "/tmp") | toYaml | nindent 8 }}
      volumeMounts: {{- append $secrets.mounts (dict "name" "tmp" "mountPath" "/tmp") | toYaml | nindent 8 }}
      resources: {{- toYaml $journal.job.resources | nindent 8 }}
      {{- include "offsetwatch.containerSpec" . | nindent 6 }}
{{- end }}

{{- if .Values.journal.createTopic }}
{{- $pod := include "offsetwatch.topicJob" . }}
apiVersion: batch/v1
kind: Job
metadata:
  # A job's pod cannot be changed, so other values make another job. As a hook, it would outlast an uninstall.
  name: {{ include "offsetwatch.name" . }}-topic-{{ sha256sum $pod | trunc 8 }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  template: {{- $pod | nindent 4 }}
{{- end }}
