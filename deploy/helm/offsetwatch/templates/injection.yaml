{{- if and .Values.injection.enabled .Values.injection.policy }}
{{- $label := include "offsetwatch.injectLabel" . }}
{{- $secrets := include "offsetwatch.sidecarSecrets" . | fromYaml }}
{{- $defaults := dict "mode" .Values.injection.mode "ports" (include "offsetwatch.interceptedPorts" .) "bootstrap-variable" .Values.injection.bootstrapVariable }}
{{- range $kind, $name := $secrets }}{{ $_ := set $defaults (print $kind "-secret") $name }}{{ end }}
{{- $kinds := dict }}
{{- range $kind, $_ := $secrets }}
  {{- $parts := include "offsetwatch.secrets" (list $ (dict $kind "named-by-the-pod")) | fromYaml }}
  {{- $_ := set $kinds $kind (dict "env" (include "offsetwatch.env" $parts.settings | fromYamlArray) "mount" (first $parts.mounts) "optional" (dig "secret" "optional" false (first $parts.volumes))) }}
{{- end }}
{{- $bootstrap := include "offsetwatch.bootstrap" . }}{{ $journal := include "offsetwatch.journalBootstrap" . }}
apiVersion: {{ include "offsetwatch.policyApi" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: offsetwatch-inject-{{ $label }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  # Whatever goes wrong here, the pod starts as it was.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchLabels: {offsetwatch/inject: {{ quote $label }}}
    namespaceSelector: {{- toYaml .Values.injection.namespaceSelector | nindent 6 }}
  matchConditions:
    - name: has-no-sidecar
      expression: >-
        !object.spec.containers.exists(c, c.name == "offsetwatch")
        && !object.spec.?initContainers.orValue([]).exists(c, c.name == "offsetwatch")
    - name: is-no-static-pod
      expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: defaults
      expression: {{ toJson $defaults | toJson }}
    - name: chosen
      expression: variables.defaults.transformMap(key, usual, string(variables.annotations[?("offsetwatch/" + key)].orValue(usual)))
    - name: isTransparent
      expression: variables.chosen.mode == "transparent"
    - name: kinds
      expression: {{ include "offsetwatch.cel" $kinds | toJson }}
    - name: secrets
      expression: {{ printf `%s.filter(kind, variables.chosen[kind + "-secret"] != "")` (keys $secrets | sortAlpha | toJson) | toJson }}
    - name: containers
      expression: dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([]))
    - name: unknown
      expression: >-
        variables.annotations.filter(key, key.startsWith("offsetwatch/") && key != "offsetwatch/skipped"
          && !(key.substring(12) in variables.defaults))

    # Why the pod stays as it is. With the sidecar, the API server would refuse it, or it would not come up.
    - name: obstacle
      expression: >-
        size(variables.unknown) > 0
          ? variables.unknown.min() + " is not an annotation that offsetwatch knows"
        : !(variables.chosen.mode in ["gateway", "transparent"])
          ? "offsetwatch/mode must be gateway or transparent"
        : variables.secrets.exists(kind, format.dns1123Subdomain().validate(variables.chosen[kind + "-secret"]).hasValue())
          ? "an annotation that ends in -secret does not hold the name of a Secret"
        : !variables.chosen["bootstrap-variable"].matches("^([A-Za-z_][A-Za-z0-9_.-]*)?$")
          ? "offsetwatch/bootstrap-variable is not the name of a variable"
        : object.spec.?hostNetwork.orValue(false)
          ? "the pod is on its node's network"
        : object.spec.?os.?name.orValue("") == "windows" || object.spec.?nodeSelector[?"kubernetes.io/os"].orValue("") == "windows"
          ? "the pod runs on Windows"
        : variables.containers.exists(c, c.?ports.orValue([]).exists(p, p.containerPort == 9640
            || p.containerPort >= 19092 && p.containerPort <= (variables.isTransparent ? 19092 : 19348)))
          ? "a container has one of the sidecar's ports: 9640, or 19092 to 19348"
        : object.spec.?volumes.orValue([]).exists(v, variables.secrets.exists(kind, v.name == "offsetwatch-" + kind))
          ? "a volume has the name of one of the sidecar's"
        : !variables.isTransparent
          ? ""
        : namespaceObject.metadata.?labels[?"pod-security.kubernetes.io/enforce"].orValue("privileged") != "privileged"
          ? "transparent mode needs NET_ADMIN, which the namespace's Pod Security level refuses"
        : !variables.chosen.ports.matches("^[0-9]{1,5}(-[0-9]{1,5})?(,[0-9]{1,5}(-[0-9]{1,5})?)*$")
            || variables.chosen.ports.split(",").map(range, range.split("-").map(port, int(port))).exists(ends,
              !ends.isSorted() || ends.min() < 1 || ends.max() > 65535 || ends.min() <= 19092 && ends.max() >= 19092)
          ? "offsetwatch/ports must be like 9092,9100-9110, and must not include 19092"
        : ""

    {{- range $mode := list "gateway" "transparent" }}
    - name: {{ $mode }}
      expression: {{ include "offsetwatch.sidecar" (dict "root" $ "mode" $mode) | fromYaml | include "offsetwatch.cel" | toJson }}
    {{- end }}
    - name: args
      expression: >-
        (request.namespace == {{ toJson .Release.Namespace }}
          ? ["--set=journal.bootstrap={{ $journal }}", "--bootstrap={{ $bootstrap }}"]
          : ["--set=journal.bootstrap={{ include "offsetwatch.fromAnyNamespace" (list . $journal) }}",
             "--bootstrap={{ include "offsetwatch.fromAnyNamespace" (list . $bootstrap) }}"])
        + (variables.isTransparent ? ["--intercept-ports=" + variables.chosen.ports] : [])
    - name: closedApi
      expression: {{ include "offsetwatch.closedApi" . | fromYaml | include "offsetwatch.env" | fromYamlArray | include "offsetwatch.cel" | toJson }}
    - name: env
      expression: >-
        {{- range $kind := keys $secrets | sortAlpha }}
        ("{{ $kind }}" in variables.secrets ? variables.kinds.{{ $kind }}.env : dyn([])) +
        {{- end }}
        ("token" in variables.secrets ? dyn([]) : variables.closedApi)
    - name: pullSecrets
      expression: >-
        {{ include "offsetwatch.cel" .Values.image.pullSecrets }}
          .filter(name, !object.spec.?imagePullSecrets.orValue([]).exists(secret, secret.?name.orValue("") == name))
    # A quota on CPU limits refuses a pod unless every container has one. So where they all do, the sidecar takes the first's.
    - name: cpuLimit
      expression: >-
        {{- $resources := .Values.injection.resources | default dict }}
        {{- if and $resources.limits (not (hasKey $resources.limits "cpu")) }}
        {{- $request := dig "requests" "cpu" 0 $resources | toString | toJson }}
        !variables.containers.all(c, c.?resources.?limits.?cpu.hasValue()) ? ""
        : quantity(variables.containers[0].resources.limits.cpu).isLessThan(quantity({{ $request }})) ? {{ $request }}
        : string(variables.containers[0].resources.limits.cpu)
        {{- else }}
        ""
        {{- end }}
    - name: redirect
      expression: >-
        {"name": variables.chosen["bootstrap-variable"], "value": "127.0.0.1:19092"}

  mutations:
    # One patch, so that a pod gets all of it or nothing. An ApplyConfiguration may not set a container's args.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.obstacle != ""
          ? (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}])
            + [JSONPatch{op: "add", path: "/metadata/annotations/offsetwatch~1skipped", value: variables.obstacle}]
          : (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}])
            + (has(object.spec.volumes) ? [] : [JSONPatch{op: "add", path: "/spec/volumes", value: []}])
            + (has(object.spec.imagePullSecrets) ? [] : [JSONPatch{op: "add", path: "/spec/imagePullSecrets", value: []}])
            {{- range $key, $value := include "offsetwatch.sidecarLabels" . | fromYaml }}
            + [JSONPatch{op: "add", path: "/metadata/labels/{{ replace "/" "~1" $key }}", value: {{ toJson $value }}}]
            {{- end }}
            + [JSONPatch{op: "add", path: "/spec/initContainers/0", value: variables.isTransparent ? variables.transparent : variables.gateway}]
            + (variables.cpuLimit == "" ? [] : [JSONPatch{op: "add", path: "/spec/initContainers/0/resources/limits/cpu", value: variables.cpuLimit}])
            {{- /* The containers' requests must fit into the pod's own, if it has any. */}}
            + (has(object.spec.resources) ? [JSONPatch{op: "remove", path: "/spec/initContainers/0/resources"}] : [])
            + variables.args.map(arg, JSONPatch{op: "add", path: "/spec/initContainers/0/args/-", value: arg})
            + variables.env.map(variable, JSONPatch{op: "add", path: "/spec/initContainers/0/env/-", value: variable})
            + variables.secrets.map(kind, JSONPatch{op: "add", path: "/spec/initContainers/0/volumeMounts/-", value: variables.kinds[kind].mount})
            + variables.secrets.map(kind, JSONPatch{op: "add", path: "/spec/volumes/-", value: {
                "name": variables.kinds[kind].mount.name,
                "secret": dyn({"secretName": dyn(variables.chosen[kind + "-secret"]), "optional": variables.kinds[kind].optional})}})
            + variables.pullSecrets.map(name, JSONPatch{op: "add", path: "/spec/imagePullSecrets/-", value: {"name": name}})
            + (variables.isTransparent || variables.redirect.name == "" ? [] : object.spec.containers.transformList(index, c,
                !has(c.env)
                  ? JSONPatch{op: "add", path: "/spec/containers/" + string(index) + "/env", value: [variables.redirect]}
                : c.env.exists(e, e.name == variables.redirect.name)
                  ? JSONPatch{op: "replace", value: variables.redirect,
                      path: "/spec/containers/" + string(index) + "/env/" + string(c.env.map(e, string(e.name)).lastIndexOf(variables.redirect.name))}
                : JSONPatch{op: "add", path: "/spec/containers/" + string(index) + "/env/0", value: variables.redirect}))
---
apiVersion: {{ include "offsetwatch.policyApi" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: offsetwatch-inject-{{ $label }}
  labels: {{- include "offsetwatch.labels" . | nindent 4 }}
spec:
  policyName: offsetwatch-inject-{{ $label }}
{{- end }}
