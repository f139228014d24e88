{{- if .Values.hop.enabled }}
{{- $name := include "offsetwatch.name" . }}{{ $hop := .Values.hop }}
{{- if and .Values.tls.certSecret (not $hop.certSecret) }}
  {{- fail "hop.certSecret is missing: the hop does not lend its clients the hub's certificate, tls.certSecret" }}
{{- else if and $hop.certSecret (not (or $hop.clientCaSecret $hop.allowUnverifiedClients)) }}
  {{- fail "anyone who reaches the hop would have the identity of hop.certSecret; give hop.clientCaSecret, or hop.allowUnverifiedClients if that is meant" }}
{{- else if and $hop.clientCaSecret (not $hop.listenerSecret) }}
  {{- fail "hop.clientCaSecret needs hop.listenerSecret" }}
{{- end }}
{{- $names := merge (include "offsetwatch.ownSecrets" . | fromYaml) (dict "cert" $hop.certSecret "listener" $hop.listenerSecret "client-ca" $hop.clientCaSecret) }}
{{- $settings := include "offsetwatch.settings" (list . "hop") | fromYaml }}
{{- /* Without a journal, the hub never hears what the hop finds. */}}
{{- if not (include "offsetwatch.hasJournal" .) }}
  {{- $_ := set $names "webhook" (include "offsetwatch.webhookSecret" .) }}
  {{- $settings = merge $settings (include "offsetwatch.webhookSettings" . | fromYaml) }}
{{- end }}
{{- $secrets := include "offsetwatch.secrets" (list . $names) | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  # Keep it at one: docs/deployment.md says why, and how to grow.
  replicas: 1
  # The new pod takes connections before the old one stops.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {{- include "offsetwatch.podLabels" (list . $name) | nindent 8 }}
      annotations: {{- include "offsetwatch.scrapeAnnotations" . | nindent 8 }}
    spec:
      # Longer than proxy.drain_timeout.
      terminationGracePeriodSeconds: {{ $hop.terminationGracePeriodSeconds }}
      {{- include "offsetwatch.podSpec" . | nindent 6 }}
      volumes: {{- toYaml $secrets.volumes | nindent 8 }}
      containers:
        - name: offsetwatch
          image: {{ include "offsetwatch.image" . | quote }}
          args:
            - run
            {{- include "offsetwatch.brokerArgs" . | nindent 12 }}
            - --listen={{ include "offsetwatch.anyHost" . }}:19092
            - --admin={{ include "offsetwatch.anyHost" . }}:9640
            # A broker's port is 19100 plus its node id modulo 256. The Service must list every one.
            - --broker-ports=19100-19355
            # The default would be the pod's address, which clients would still dial once it is gone.
            - --advertise={{ $hop.advertise | default (print $name ".$(POD_NAMESPACE).svc") }}
            {{- if $hop.allowUnverifiedClients }}
            - --allow-unverified-clients
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- concat (include "offsetwatch.env" (merge $settings $secrets.settings) | fromYamlArray) .Values.pods.env | toYaml | nindent 12 }}
          ports:
            - {name: bootstrap, containerPort: 19092}
            - {name: offsetwatch, containerPort: 9640}
          volumeMounts: {{- toYaml $secrets.mounts | nindent 12 }}
          # Both are patient, because failing either cuts off every client.
          readinessProbe:
            httpGet: {path: /readyz, port: 9640}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 15
          {{- include "offsetwatch.livenessProbe" . | nindent 10 }}
          # A CPU limit would delay the traffic.
          resources: {{- toYaml $hop.resources | nindent 12 }}
          {{- include "offsetwatch.containerSpec" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: {{ $name }}}
  ports:
    - {name: admin, port: 9640}
    - {name: bootstrap, port: 19092}
    {{- range until 256 }}
    - {name: broker-{{ . }}, port: {{ add 19100 . }}}
    {{- end }}
{{- end }}
