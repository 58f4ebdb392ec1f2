{{- $served := list }}
{{- range $workerName, $values := .Values.workers }}
{{- $served = concat $served $values.queues }}
{{- $variables := dict "TRACEWHEEL_ALIVE_FILE" (include "tracewheel.aliveFile" $) }}
{{- $worker := dict "root" $ "component" (printf "worker-%s" $workerName) "part" $values "variables" $variables }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tracewheel.name" $ }}-{{ $worker.component }}
  labels:
    {{- include "tracewheel.labels" $worker | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  {{- if $values.gpus }}
  # A new pod could wait for ever for the GPU that the old one holds.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tracewheel.selector" $worker | nindent 6 }}
  template:
    metadata:
      {{- include "tracewheel.podMetadata" $worker | nindent 6 }}
    spec:
      {{- include "tracewheel.podSettings" $worker | nindent 6 }}
      terminationGracePeriodSeconds: {{ $values.stopSeconds | default 120 }}
      containers:
        - name: worker
          args: [worker, --queues, {{ join "," $values.queues | quote }}, --threads, {{ $values.threads | quote }}]
          {{- include "tracewheel.aliveProbes" $ | nindent 10 }}
          {{- include "tracewheel.container" $worker | nindent 10 }}
      {{- include "tracewheel.volumes" $worker | nindent 6 }}
{{- end }}
{{- range list "upkeep" "ingest" "judging" "training" }}
{{- if not (has . $served) }}
{{- fail (printf "No worker takes the queue %s: add it to the queues of one in workers." .) }}
{{- end }}
{{- end }}
