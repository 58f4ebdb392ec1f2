{{/* Most of these take `root`, a `component`, and that component's values in `part`. */}}

{{- define "tracewheel.podMetadata" -}}
labels:
  {{- include "tracewheel.labels" . | nindent 2 }}
{{- with .part.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tracewheel.podSettings" -}}
serviceAccountName: {{ include "tracewheel.serviceAccount" .root | quote }}
automountServiceAccountToken: false
# A Service named vllm would otherwise set VLLM_PORT, which vLLM reads as its own setting.
enableServiceLinks: false
# The pod's pause process then reaps orphans, and no program is PID 1, which ignores signals.
shareProcessNamespace: {{ ne .component "vllm" }}
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with pick .part "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Prefers another node for each replica, unless the values say how to spread them. */}}
{{- define "tracewheel.spread" -}}
{{- if not (hasKey .part "topologySpreadConstraints") -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "tracewheel.selector" . | nindent 8 }}
{{- end }}
{{- end }}

{{- define "tracewheel.image" -}}
{{- $image := .Values.image -}}
image: "{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
command: [tracewheel]
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{- define "tracewheel.resources" -}}
{{- $resources := deepCopy .part.resources }}
{{- with .part.gpus }}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict $.root.Values.gpuResource .)) }}
{{- end -}}
resources:
  {{- toYaml $resources | nindent 2 }}
{{- end }}

{{/* A container that runs one of Tracewheel's processes. More mounts may follow it. */}}
{{- define "tracewheel.container" -}}
{{ include "tracewheel.image" .root }}
{{ include "tracewheel.resources" . }}
env:
  {{- include "tracewheel.environment" . | trim | nindent 2 }}
volumeMounts:
  - {name: scratch, mountPath: /tmp}
  {{- if .part.sharedMemory }}
  - {name: shared-memory, mountPath: /dev/shm}
  {{- end }}
  {{- with .root.Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes a map with `size` and `storageClass`. */}}
{{- define "tracewheel.claim" -}}
accessModes: [ReadWriteOnce]
resources:
  requests:
    storage: {{ .size | quote }}
{{- with .storageClass }}
storageClassName: {{ . | quote }}
{{- end }}
{{- end }}

{{/* A pod's volumes. More may follow them. */}}
{{- define "tracewheel.volumes" -}}
{{- $scratch := .part.scratch | default (dict "size" "10Gi") -}}
volumes:
  - name: scratch
    {{- if $scratch.storageClass }}
    ephemeral:
      volumeClaimTemplate:
        spec:
          {{- include "tracewheel.claim" $scratch | nindent 10 }}
    {{- else }}
    emptyDir: {sizeLimit: {{ $scratch.size | quote }}}
    {{- end }}
  {{- with .part.sharedMemory }}
  - name: shared-memory
    emptyDir: {medium: Memory, sizeLimit: {{ . | quote }}}
  {{- end }}
  {{- with .root.Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Ends a StatefulSet after its volumes, with each pod's own `data`. Takes `persistence`. */}}
{{- define "tracewheel.dataVolume" -}}
{{- if .enabled }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        {{- include "tracewheel.claim" . | nindent 8 }}
{{- else }}
        - name: data
          emptyDir: {sizeLimit: {{ .size | quote }}}
{{- end }}
{{- end }}

{{- define "tracewheel.aliveFile" -}}
/tmp/alive
{{- end }}

{{/* For a process with no port, which touches its file once it has started and for as long as it runs. */}}
{{- define "tracewheel.aliveProbes" -}}
{{- $command := list "sh" "-c" "find \"$TRACEWHEEL_ALIVE_FILE\" -mmin -2 | grep -q ." -}}
startupProbe:
  exec: {command: {{ toJson $command }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  exec: {command: {{ toJson $command }}}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{- define "tracewheel.disruptionBudget" -}}
{{- if gt (int .part.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tracewheel.name" .root }}-{{ .component }}
  labels:
    {{- include "tracewheel.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tracewheel.selector" . | nindent 6 }}
{{- end }}
{{- end }}
