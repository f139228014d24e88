{{- $name := include "offsetwatch.name" . }}
{{- if and .Values.hop.enabled .Values.hop.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  # An eviction stops the only pod before another starts, which would cut off every client.
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
{{- end }}
{{- if and .Values.hop.enabled .Values.hop.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  policyTypes: [Ingress]
  ingress:
    # The brokers see the hop's address, so their own policy no longer tells clients apart.
    - from: {{- toYaml .Values.hop.networkPolicy.clients | nindent 8 }}
      ports:
        - {port: 19092}
        - {port: 19100, endPort: 19355}
    - from: {{- toYaml .Values.hop.networkPolicy.monitors | nindent 8 }}
      ports:
        - {port: 9640}
{{- end }}
