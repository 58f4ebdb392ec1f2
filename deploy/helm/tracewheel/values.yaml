# docs/kubernetes.md explains these. You must set image.repository, host and storage.url.

image:
  # Build it from deploy/Dockerfile. None is published.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name under which people open the dashboard, over HTTPS.
host: ""
# Further names under which requests arrive. The web Service's own are always allowed.
extraHosts: []
# The private networks that addresses entered by users may reach. vLLM's replicas need none.
allowedNetworks: []
# The proxies whose X-Forwarded-For is believed.
trustedProxies: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
clusterDomain: cluster.local

baseModel: Qwen/Qwen3-8B

storage:
  # s3://BUCKET/PREFIX
  url: ""
  # For any store but Amazon's.
  endpoint: ""
  region: ""

# The Secret that you have made. The chart makes none, and takes no secret as a value.
secretName: tracewheel
# Each variable is read from the key of its own name in that Secret, unless it has a `name` or `key`.
secretEnv:
  DATABASE_URL: {optional: false}
  CELERY_BROKER_URL: {optional: false}
  TRACEWHEEL_SECRET_KEY: {optional: false}
  TRACEWHEEL_UPSTREAM_KEY: {optional: false}
  AWS_ACCESS_KEY_ID: {optional: true}
  AWS_SECRET_ACCESS_KEY: {optional: true}
  HF_TOKEN: {optional: true}
  TRACEWHEEL_JUDGE_API_KEY: {optional: true}
  TRACEWHEEL_METRICS_TOKEN: {optional: true}
  TRACEWHEEL_OIDC_CLIENT_SECRET: {optional: true}

# Any other variable of docs/settings.md, for all of Tracewheel's containers.
env: {}
# For such things as a certificate authority's file, in every container.
extraVolumes: []
extraVolumeMounts: []

serviceAccount:
  create: true
  name: ""
  # Such as the one that gives the pods a cloud's identity, in place of the AWS keys.
  annotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# web, each worker, scheduler, migration and vllm also take nodeSelector, tolerations, affinity,
# topologySpreadConstraints, priorityClassName, runtimeClassName, podAnnotations and env.
# `scratch` is a pod's /tmp. With a storageClass it is a volume of its own, and not the node's disk.

web:
  replicas: 2
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 4Gi}
  scratch: {size: 10Gi}
  # Each replica's spool, where the gateway's calls wait for the database.
  persistence:
    enabled: true
    size: 10Gi
    storageClass: ""
  # With /readyz, an outage of the database would take the gateway out of service too.
  readinessPath: /livez
  # How long the requests under way may take once a pod has been told to stop.
  drainSeconds: 120

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  # The proxy must take large bodies, and must not buffer streams.
  annotations: {}
  # Leave it empty where the controller or a load balancer has the certificate.
  tlsSecretName: ""

# Each entry is a Deployment. Every queue needs a worker.
workers:
  upkeep:
    replicas: 1
    queues: [upkeep]
    threads: 8
    stopSeconds: 60
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}
    scratch: {size: 10Gi}
  ingest:
    replicas: 1
    queues: [ingest]
    threads: 2
    stopSeconds: 120
    resources:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {memory: 4Gi}
    scratch: {size: 20Gi}
  judging:
    replicas: 1
    queues: [judging]
    threads: 4
    stopSeconds: 120
    resources:
      requests: {cpu: "1", memory: 4Gi}
      limits: {memory: 8Gi}
    scratch: {size: 20Gi}
  trainer:
    replicas: 1
    queues: [training]
    threads: 2
    gpus: 1
    # No wait would see a run to its end. Another worker resumes it from its checkpoint.
    stopSeconds: 30
    resources:
      requests: {cpu: "4", memory: 32Gi}
      limits: {memory: 64Gi}
    scratch: {size: 100Gi}
    sharedMemory: 8Gi
    podAnnotations:
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"

scheduler:
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 1Gi}
  scratch: {size: 1Gi}

migration:
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  scratch: {size: 10Gi}

gpuResource: nvidia.com/gpu

vllm:
  enabled: true
  # With enabled: false, the addresses of your own replicas. Each ends in /v1.
  externalUrls: []
  # Where `tracewheel sync-adapters` puts the adapters, as vLLM sees it.
  adapterFolder: /adapters
  image:
    repository: vllm/vllm-openai
    tag: v0.32.0
    pullPolicy: IfNotPresent
  replicas: 1
  # Each replica splits the model over this many.
  gpus: 1
  # What `tracewheel vllm-command MODEL --flags` prints for baseModel.
  flags: --max-lora-rank 16 --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3
  # Further arguments, one to an item.
  extraArgs: []
  resources:
    requests: {cpu: "4", memory: 24Gi}
    limits: {memory: 48Gi}
  # Its libraries write compiled kernels to places of their own choosing.
  securityContext:
    readOnlyRootFilesystem: false
  scratch: {size: 10Gi}
  sharedMemory: 8Gi
  adapterSpace: 20Gi
  # Each replica's copy of the base model, so that a restart does not download it again.
  persistence:
    enabled: true
    size: 100Gi
    storageClass: ""
  startSeconds: 1800
  drainSeconds: 120
  sidecar:
    resources:
      requests: {cpu: 50m, memory: 128Mi}
      limits: {memory: 512Mi}
  # Only this release's pods may reach vLLM, and the NetworkPolicy peers in `extraFrom`.
  networkPolicy:
    enabled: true
    extraFrom: []
