{{- $values := .Values.vllm }}
{{- if eq $values.enabled (not (empty $values.externalUrls)) }}
{{- fail "Either leave vllm.enabled true, or set it to false and list your replicas in vllm.externalUrls." }}
{{- end }}
{{- if $values.enabled }}
{{- $name := printf "%s-vllm" (include "tracewheel.name" .) }}
{{- $vllm := dict "root" . "component" "vllm" "part" $values -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "tracewheel.labels" $vllm | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "tracewheel.selector" $vllm | nindent 6 }}
  template:
    metadata:
      {{- include "tracewheel.podMetadata" $vllm | nindent 6 }}
    spec:
      {{- include "tracewheel.podSettings" $vllm | nindent 6 }}
      {{- include "tracewheel.spread" $vllm | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 30 }}
      initContainers:
        # It starts before vLLM, whose chat template may be among its files, and stops after it.
        - name: sync-adapters
          restartPolicy: Always
          {{- include "tracewheel.image" . | nindent 10 }}
          args: [sync-adapters, {{ $values.adapterFolder | quote }}, --base-model, {{ .Values.baseModel | quote }}]
          startupProbe:
            exec: {command: [test, -e, "{{ $values.adapterFolder }}/.ready"]}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          resources:
            {{- toYaml $values.sidecar.resources | nindent 12 }}
          env:
            {{- $variables := mergeOverwrite (include "tracewheel.storageVariables" . | fromYaml) .Values.env }}
            {{- include "tracewheel.variables" $variables | trim | nindent 12 }}
            {{- range $variable, $_ := .Values.secretEnv }}
            {{- if hasPrefix "AWS_" $variable }}
            {{- include "tracewheel.secretVariable" (dict "root" $ "variable" $variable) | trim | nindent 12 }}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: adapters, mountPath: {{ $values.adapterFolder | quote }}}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      containers:
        - name: vllm
          image: "{{ $values.image.repository }}:{{ $values.image.tag }}"
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [vllm, serve]
          args:
            - {{ .Values.baseModel | quote }}
            - --port=8000
            - --max-model-len=auto
            - --scheduling-policy=priority
            - --enable-lora
            - --max-loras=3
            - --tensor-parallel-size={{ $values.gpus }}
            - --shutdown-timeout={{ $values.drainSeconds }}
            {{- range concat (regexFindAll "\\S+" $values.flags -1) $values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ div $values.startSeconds 10 }}
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            {{- mergeOverwrite (deepCopy .Values.securityContext) $values.securityContext | toYaml | nindent 12 }}
          {{- include "tracewheel.resources" $vllm | nindent 10 }}
          env:
            {{- /* torch asks for the user's name, and the image has none for this user. */}}
            {{- $variables := dict "HOME" "/data" "HF_HOME" "/data/models" "USER" "vllm" "VLLM_ALLOW_RUNTIME_LORA_UPDATING" "1" }}
            {{- include "tracewheel.variables" (mergeOverwrite $variables ($values.env | default dict)) | trim | nindent 12 }}
            {{- include "tracewheel.secretVariable" (dict "root" . "variable" "TRACEWHEEL_UPSTREAM_KEY" "as" "VLLM_API_KEY") | trim | nindent 12 }}
            {{- if hasKey .Values.secretEnv "HF_TOKEN" }}
            {{- include "tracewheel.secretVariable" (dict "root" . "variable" "HF_TOKEN") | trim | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: adapters, mountPath: {{ $values.adapterFolder | quote }}, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      {{- include "tracewheel.volumes" $vllm | nindent 6 }}
        - name: adapters
          emptyDir: {sizeLimit: {{ $values.adapterSpace | quote }}}
{{- include "tracewheel.dataVolume" $values.persistence }}
---
# It gives each replica a name. Tracewheel checks their health itself.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "tracewheel.labels" $vllm | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tracewheel.selector" $vllm | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- include "tracewheel.disruptionBudget" $vllm }}
{{- if $values.networkPolicy.enabled }}
---
# vLLM's key does not guard all of its routes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "tracewheel.labels" $vllm | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tracewheel.selector" $vllm | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000}
      from:
        - podSelector:
            matchLabels:
              {{- include "tracewheel.selector" (dict "root" .) | nindent 14 }}
        {{- with $values.networkPolicy.extraFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
