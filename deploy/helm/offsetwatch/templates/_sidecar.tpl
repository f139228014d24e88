{{/* The sidecar, from which both the policy and the patches are made. */}}

{{/* The name of the Secret of each kind that a pod gets unless it says otherwise. It never gets the hub's identity. */}}
{{- define "offsetwatch.sidecarSecrets" -}}
{{- with .Values.injection -}}
ca: {{ .caSecret | default $.Values.tls.caSecret | quote }}
cert: {{ quote .certSecret }}
client: {{ quote .clientSecret }}
journal: {{ quote .journalSecret }}
token: {{ quote .tokenSecret }}
{{- end }}
{{- end }}

{{/*
For a sidecar with no token. Without this setting its API would be open to the network, and with a missing file it
would raise a blind spot. This file holds another random word at each read.
*/}}
{{- define "offsetwatch.closedApi" -}}
admin.token_file: /proc/sys/kernel/random/uuid
{{- end }}

{{- define "offsetwatch.interceptedPorts" -}}
{{- $ports := regexReplaceAll `[^,]*:` (include "offsetwatch.bootstrap" .) "" | splitList "," | uniq | join "," }}
{{- .Values.injection.ports | default $ports | toString }}
{{- end }}

{{/* Nothing else would refuse these until a pod is made with them, and then the pod would be refused. */}}
{{- define "offsetwatch.sidecarResources" -}}
{{- $resources := .Values.injection.resources | default dict }}
{{- $units := dict "" 1 "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 }}
{{- range $name, $limit := $resources.limits }}
  {{- $amounts := list }}
  {{- range list (dig "requests" $name 0 $resources) $limit }}
    {{- $text := toJson . | trimAll `"` }}
    {{- $amounts = append $amounts (mulf (regexFind "^[0-9.]+" $text) (get $units (regexFind "[A-Za-z]*$" $text))) }}
  {{- end }}
  {{- if gt (first $amounts) (last $amounts) }}{{ fail (printf "injection.resources: the request for %s is above its limit" $name) }}{{ end }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{/* Takes root and mode, and what differs from pod to pod: args, settings and mounts. */}}
{{- define "offsetwatch.sidecar" -}}
{{- $root := .root }}
{{- $settings := merge (include "offsetwatch.settings" (list $root "injection") | fromYaml) (.settings | default dict) -}}
name: offsetwatch
image: {{ include "offsetwatch.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
# Makes it a sidecar, which starts before the application and stops after it.
restartPolicy: Always
args:
  - run
  {{- if eq .mode "transparent" }}
  - --transparent
  # It is root only until its firewall rule is in place.
  - --run-as=19092
  {{- end }}
  - --listen=127.0.0.1:19092
  # Probes and Prometheus come to the pod's address.
  - --admin={{ include "offsetwatch.anyHost" $root }}:9640
  - --instance=$(POD_NAME)
  {{- if include "offsetwatch.hasTls" $root }}
  - --broker-tls
  {{- end }}
  - --set=journal.topic={{ $root.Values.journal.topic }}
  {{- range .args }}
  - {{ . }}
  {{- end }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  {{- with $settings }}{{ include "offsetwatch.env" . | nindent 2 }}{{ end }}
ports:
  - {name: offsetwatch, containerPort: 9640}
volumeMounts: {{- .mounts | default list | toYaml | nindent 2 }}
# The application waits for this. There is no readiness probe, as it would decide for the whole pod.
startupProbe:
  httpGet: {path: /readyz, port: 9640}
  periodSeconds: 1
  failureThreshold: 30
{{ include "offsetwatch.livenessProbe" . }}
# A CPU limit would delay the traffic.
resources: {{- include "offsetwatch.sidecarResources" $root | nindent 2 }}
securityContext:
  {{- if eq .mode "transparent" }}
  # Kubernetes gives added capabilities to root alone.
  runAsNonRoot: false
  runAsUser: 0
  capabilities: {drop: [ALL], add: [NET_ADMIN, SETUID, SETGID]}
  {{- else }}
  runAsNonRoot: true
  {{- with $root.Values.pods.runAsUser }}
  runAsUser: {{ int64 . }}
  {{- end }}
  capabilities: {drop: [ALL]}
  {{- end }}
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  seccompProfile: {type: RuntimeDefault}
{{- end }}
