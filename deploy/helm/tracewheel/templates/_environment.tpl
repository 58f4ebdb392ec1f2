{{/* Turns a map into a container's variables, leaving out the empty ones. */}}
{{- define "tracewheel.variables" -}}
{{- range $name, $value := . }}
{{- if toString $value }}
- name: {{ $name }}
  {{- /* Helm reads every number as a float, and would write a large one with an exponent. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes `root`, the `variable` of secretEnv and, optionally, another name for it in `as`. */}}
{{- define "tracewheel.secretVariable" -}}
{{- $reference := get .root.Values.secretEnv .variable | default dict }}
- name: {{ .as | default .variable }}
  valueFrom:
    secretKeyRef:
      name: {{ $reference.name | default .root.Values.secretName | quote }}
      key: {{ $reference.key | default .variable | quote }}
      optional: {{ $reference.optional | default false }}
{{- end }}

{{- define "tracewheel.storageVariables" -}}
TRACEWHEEL_STORAGE_URL: {{ .Values.storage.url | quote }}
AWS_ENDPOINT_URL: {{ .Values.storage.endpoint | quote }}
AWS_DEFAULT_REGION: {{ .Values.storage.region | quote }}
{{- end }}

{{/* What the chart works out for every process. The root file system is read-only. */}}
{{- define "tracewheel.commonVariables" -}}
{{- $replicas := include "tracewheel.replicaUrls" . -}}
{{ include "tracewheel.storageVariables" . }}
HOME: /tmp
HF_HOME: /tmp/models
TRACEWHEEL_HOME: /tmp/tracewheel
TRACEWHEEL_HOSTS: {{ include "tracewheel.hosts" . | quote }}
TRACEWHEEL_ALLOWED_NETWORKS: {{ join "," .Values.allowedNetworks | quote }}
TRACEWHEEL_BASE_MODEL: {{ .Values.baseModel | quote }}
TRACEWHEEL_UPSTREAM: {{ splitList "," $replicas | first | quote }}
TRACEWHEEL_UPSTREAM_REPLICAS: {{ $replicas | quote }}
TRACEWHEEL_ADAPTER_FOLDER: {{ .Values.vllm.adapterFolder | quote }}
{{- end }}

{{/* A process's variables. Takes `root`, its values in `part`, and its own `variables`. */}}
{{- define "tracewheel.environment" -}}
{{- $fromChart := mergeOverwrite (include "tracewheel.commonVariables" .root | fromYaml) (.variables | default dict) }}
{{- $fromUser := mergeOverwrite (deepCopy .root.Values.env) (.part.env | default dict) }}
{{- range $name, $_ := $fromUser }}
{{- if hasKey $.root.Values.secretEnv $name }}
{{- fail (printf "%s is a secret: put it in the Secret %s, and not in env." $name $.root.Values.secretName) }}
{{- end }}
{{- end }}
{{- range $name := concat (keys $fromUser) (keys .root.Values.secretEnv) }}
{{- if get $fromChart $name }}
{{- fail (printf "The chart sets %s from its own values: take it out of env and secretEnv." $name) }}
{{- end }}
{{- end }}
{{- include "tracewheel.variables" (mergeOverwrite $fromChart $fromUser) }}
{{- range $name, $_ := .root.Values.secretEnv }}
{{- include "tracewheel.secretVariable" (dict "root" $.root "variable" $name) }}
{{- end }}
{{- end }}
