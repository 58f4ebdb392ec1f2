{{/* The start of every name. It is short, since a StatefulSet's name may have only 52 characters. */}}
{{- define "tracewheel.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tracewheel" .Release.Name) (contains "tracewheel" .Release.Name) -}}
{{- if gt (len $name) 40 -}}
{{ trunc 33 $name | trimSuffix "-" }}-{{ sha256sum $name | trunc 6 }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end }}

{{/* This and the labels take `root` and, optionally, `component`. */}}
{{- define "tracewheel.selector" -}}
app.kubernetes.io/name: tracewheel
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . | quote }}
{{- end }}
{{- end }}

{{- define "tracewheel.labels" -}}
{{ include "tracewheel.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
helm.sh/chart: {{ .root.Chart.Name }}-{{ .root.Chart.Version }}
{{- end }}

{{- define "tracewheel.serviceAccount" -}}
{{- $account := .Values.serviceAccount -}}
{{ $account.name | default (ternary (include "tracewheel.name" .) "default" $account.create) }}
{{- end }}

{{/* The public name comes first, since links are made with the first. */}}
{{- define "tracewheel.hosts" -}}
{{- $service := printf "%s-web" (include "tracewheel.name" .) -}}
{{- $qualified := printf "%s.%s" $service .Release.Namespace -}}
{{- $inCluster := list $service $qualified (printf "%s.svc" $qualified) (printf "%s.svc.%s" $qualified .Values.clusterDomain) -}}
{{ concat (list .Values.host) .Values.extraHosts $inCluster | uniq | join "," }}
{{- end }}

{{/* Each replica has its own address, since adapters are loaded on each by itself. */}}
{{- define "tracewheel.replicaUrls" -}}
{{- $urls := .Values.vllm.externalUrls -}}
{{- if .Values.vllm.enabled -}}
{{- $name := printf "%s-vllm" (include "tracewheel.name" .) -}}
{{- range until (int .Values.vllm.replicas) -}}
{{- $urls = append $urls (printf "http://%s-%d.%s.%s.svc.%s:8000/v1" $name . $name $.Release.Namespace $.Values.clusterDomain) -}}
{{- end -}}
{{- end -}}
{{ join "," $urls }}
{{- end }}
