{{- $variables := dict "TRACEWHEEL_ALIVE_FILE" (include "tracewheel.aliveFile" .) }}
{{- $scheduler := dict "root" . "component" "scheduler" "part" .Values.scheduler "variables" $variables -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tracewheel.name" . }}-scheduler
  labels:
    {{- include "tracewheel.labels" $scheduler | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "tracewheel.selector" $scheduler | nindent 6 }}
  template:
    metadata:
      {{- include "tracewheel.podMetadata" $scheduler | nindent 6 }}
    spec:
      {{- include "tracewheel.podSettings" $scheduler | nindent 6 }}
      containers:
        - name: scheduler
          args: [scheduler]
          {{- include "tracewheel.aliveProbes" . | nindent 10 }}
          {{- include "tracewheel.container" $scheduler | nindent 10 }}
      {{- include "tracewheel.volumes" $scheduler | nindent 6 }}
