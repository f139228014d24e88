{{/* Which API the policy uses, and which pods are this release's. */}}

{{- define "offsetwatch.policyApi" -}}
{{- $group := "admissionregistration.k8s.io/" }}{{ $served := .Capabilities.APIVersions }}
{{- if $served.Has (print $group "v1/MutatingAdmissionPolicy") }}{{ $group }}v1
{{- else if $served.Has (print $group "v1beta1/MutatingAdmissionPolicy") }}{{ $group }}v1beta1
{{- else if $served.Has "v1/Pod" }}
  {{- fail "this cluster does not serve MutatingAdmissionPolicy. Set injection.policy=false and patch each workload, or turn that API on: see docs/kubernetes.md" }}
{{- else }}
  {{- /* `helm template` has asked no cluster. */}}
  {{- $group }}{{ ternary "v1" "v1beta1" (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- end }}

{{/* Takes the root and a value of the label. Gives NAMESPACE/RELEASE of the policy that has it, if one does. */}}
{{- define "offsetwatch.labelOwner" -}}
{{- with lookup (include "offsetwatch.policyApi" (first .)) "MutatingAdmissionPolicy" "" (print "offsetwatch-inject-" (last .)) }}
  {{- dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" . }}/{{ dig "metadata" "annotations" "meta.helm.sh/release-name" "" . }}
{{- end }}
{{- end }}

{{/*
The value of the label offsetwatch/inject. If two releases shared one, an application could be led to the wrong
cluster. So the policy is named after it, and a release keeps the one that it has.
*/}}
{{- define "offsetwatch.injectLabel" -}}
{{- $own := print .Release.Namespace "/" .Release.Name }}
{{- $label := .Values.injection.label | default "" | toString }}
{{- if not $label }}
  {{- $isTrueFree := has (include "offsetwatch.labelOwner" (list . "true")) (list "" $own) }}
  {{- $hasOwnName := eq (include "offsetwatch.labelOwner" (list . .Release.Name)) $own }}
  {{- $label = ternary "true" .Release.Name (and $isTrueFree (not $hasOwnName)) }}
{{- end }}
{{- $owner := include "offsetwatch.labelOwner" (list . $label) }}
{{- if not (has $owner (list "" $own)) }}
  {{- fail (printf "the release %s already injects for offsetwatch/inject=%s; give this one another injection.label" $owner $label) }}
{{- end }}
{{- $label }}
{{- end }}

{{/* A value as a CEL literal. Kubernetes refuses maps and lists of mixed types, unless each item is dyn. */}}
{{- define "offsetwatch.cel" -}}
{{- $items := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}{{ $items = append $items (print (toJson $key) ": " (include "offsetwatch.cel" $value)) }}{{ end }}
  {{- print "dyn({" (join ", " $items) "})" }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $items = append $items (include "offsetwatch.cel" .) }}{{ end }}
  {{- print "dyn([" (join ", " $items) "])" }}
{{- else }}
  {{- print "dyn(" (toJson .) ")" }}
{{- end }}
{{- end }}
