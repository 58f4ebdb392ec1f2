name: tracewheel

x-app: &app
  image: tracewheel:local
  pull_policy: never
  restart: unless-stopped
  init: true
  env_file: .env
  environment:
    DATABASE_URL: postgresql://tracewheel:${POSTGRES_PASSWORD:?set it in .env}@postgres/tracewheel
    CELERY_BROKER_URL: redis://redis:6379/0
    TRACEWHEEL_SECRET_KEY: ${TRACEWHEEL_SECRET_KEY:?set it in .env}
    TRACEWHEEL_UPSTREAM: http://vllm:8000/v1
    # The port is open on the host's loopback only, so requests come through its proxy.
    FORWARDED_ALLOW_IPS: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
  volumes:
    - data:/data
    - adapters:/data/adapters
    - models:/models
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-gpu: &gpu
  resources:
    reservations:
      devices:
        - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  web:
    <<: *app
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [web, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:8000/readyz')"]
      start_period: 2m

  upkeep:
    <<: *app
    command: [worker, --queues, upkeep]

  ingest:
    <<: *app
    command: [worker, --queues, ingest, --threads, "2"]

  judging:
    <<: *app
    command: [worker, --queues, judging, --threads, "4"]

  training:
    <<: *app
    command: [worker, --queues, training, --threads, "2"]
    deploy: *gpu

  scheduler:
    <<: *app
    command: [scheduler]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tracewheel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tracewheel]
      interval: 5s

  # It saves nothing: the database owns job state, and a sweep sends lost messages again.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  vllm:
    image: vllm/vllm-openai:v0.32.0
    restart: unless-stopped
    ipc: host
    # One string, so that Compose splits VLLM_FLAGS into words.
    command: >-
      ${TRACEWHEEL_BASE_MODEL:?set it in .env}
      --max-model-len auto --scheduling-policy priority
      --enable-lora --max-loras 3
      --gpu-memory-utilization ${GPU_MEMORY_UTILIZATION:-0.5}
      ${VLLM_FLAGS:-}
    environment:
      VLLM_ALLOW_RUNTIME_LORA_UPDATING: "1"
      VLLM_API_KEY: ${TRACEWHEEL_UPSTREAM_KEY:?set it in .env}
      HF_TOKEN: ${HF_TOKEN:-}
    volumes:
      - adapters:/data/adapters:ro
      - vllm-cache:/root/.cache
    # So that the adapters' volume is first mounted by the user who writes to it.
    depends_on: [web]
    deploy: *gpu

volumes:
  data:
  adapters:
  models:
  postgres:
  vllm-cache:
