{{- $name := include "tracewheel.name" . }}
{{- $values := .Values.web }}
{{- /* Time for the proxies to learn that a pod is going, and for the pod to store its spool. */}}
{{- $noticeSeconds := 10 }}
{{- $spoolSeconds := 30 }}
{{- $variables := dict "TRACEWHEEL_HOME" "/data/tracewheel" }}
{{- $_ := set $variables "FORWARDED_ALLOW_IPS" (join "," .Values.trustedProxies) }}
{{- $_ := set $variables "UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN" $values.drainSeconds }}
{{- /* Longer than a proxy's usual minute, so that it never reuses a connection that is closing. */}}
{{- $_ := set $variables "UVICORN_TIMEOUT_KEEP_ALIVE" 75 }}
{{- $web := dict "root" . "component" "web" "part" $values "variables" $variables -}}
# It is a StatefulSet so that each process finds its own spool again after a restart.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-web
  labels:
    {{- include "tracewheel.labels" $web | nindent 4 }}
spec:
  serviceName: {{ $name }}-web-pods
  replicas: {{ $values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "tracewheel.selector" $web | nindent 6 }}
  template:
    metadata:
      {{- include "tracewheel.podMetadata" $web | nindent 6 }}
    spec:
      {{- include "tracewheel.podSettings" $web | nindent 6 }}
      {{- include "tracewheel.spread" $web | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $noticeSeconds $values.drainSeconds $spoolSeconds }}
      containers:
        - name: web
          args: [web, --host, 0.0.0.0, --port, "8000"]
          ports:
            - {name: http, containerPort: 8000}
          # It listens only once the database is migrated.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: {{ $values.readinessPath }}, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: {command: [sleep, "{{ $noticeSeconds }}"]}
          {{- include "tracewheel.container" $web | nindent 10 }}
            - {name: data, mountPath: /data}
      {{- include "tracewheel.volumes" $web | nindent 6 }}
{{- include "tracewheel.dataVolume" $values.persistence }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-web
  labels:
    {{- include "tracewheel.labels" $web | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "tracewheel.selector" $web | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
# It lists every process, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-web-pods
  labels:
    {{- include "tracewheel.labels" $web | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tracewheel.selector" $web | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- include "tracewheel.disruptionBudget" $web }}
