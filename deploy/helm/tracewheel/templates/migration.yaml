{{- $migration := dict "root" . "component" "migration" "part" .Values.migration -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "tracewheel.name" . }}-migration
  labels:
    {{- include "tracewheel.labels" $migration | nindent 4 }}
  annotations:
    # If it fails, an upgrade replaces no pod. Before an install, it would have no service account.
    helm.sh/hook: post-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- include "tracewheel.podMetadata" $migration | nindent 6 }}
    spec:
      {{- include "tracewheel.podSettings" $migration | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migration
          args: [migrate]
          {{- include "tracewheel.container" $migration | nindent 10 }}
      {{- include "tracewheel.volumes" $migration | nindent 6 }}
