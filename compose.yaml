# A whole fleet on one machine:  docker compose up --scale runtime=3
# docs/deploy.md says how to call it. Its passwords and certificates are made at the first start, and kept in volumes.
name: hotplug

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-image: &image
  <<: *confined
  image: hotplug:local
  pull_policy: never
  tmpfs: [/tmp]

x-nats: &nats
  HOTPLUG_NATS_URL: tls://nats:4222
  HOTPLUG_NATS_TLS_CA: /run/secrets/hotplug/ca.crt
  HOTPLUG_NATS_PASSWORD_FILE: /run/secrets/hotplug/nats-password

x-settings: &settings
  <<: *nats
  HOTPLUG_NATS_USER: hotplug-service
  HOTPLUG_REDIS_URL: rediss://hotplug@redis:6379?password_file=/run/secrets/hotplug/redis-password&ssl_ca_certs=/run/secrets/hotplug/ca.crt
  HOTPLUG_POSTGRES_URL: ${POSTGRES:+postgresql://hotplug@postgres:5432/hotplug?password_file=/run/secrets/hotplug/postgres-password&sslmode=verify-full&sslrootcert=/run/secrets/hotplug/ca.crt}
  HOTPLUG_HEALTH_HOST: 0.0.0.0
  HOTPLUG_HEALTH_PORT: "8080"
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: ${OTEL_EXPORTER_OTLP_TRACES_ENDPOINT:-}

x-service: &service
  <<: *image
  init: true
  restart: unless-stopped
  stop_grace_period: 45s # HOTPLUG_GRACE, and then the handover of what is still running.
  environment:
    <<: *settings
    HOTPLUG_CACHE_DIR: /var/cache/hotplug # For code and its packages. Docker's /tmp allows no execution.
    UV_DEFAULT_INDEX: ${UV_DEFAULT_INDEX:-}
  volumes: ["service-secrets:/run/secrets/hotplug:ro", "code-cache:/var/cache/hotplug"]
  depends_on:
    nats: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8080/readyz')"]
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  # Everything else waits for this one, so it is the one that builds the image.
  secrets:
    <<: *image
    build: .
    pull_policy: build
    user: "0" # New volumes belong to root.
    network_mode: none
    environment:
      ALLOW_SCAN: ${ALLOW_SCAN:-}
    entrypoint: [sh, /opt/secrets.sh, /secrets]
    tmpfs: [/secrets]
    volumes:
      - ./deploy/secrets.sh:/opt/secrets.sh:ro
      - original-secrets:/secrets/originals
      - nats-secrets:/secrets/nats
      - redis-secrets:/secrets/redis
      - postgres-secrets:/secrets/postgres
      - service-secrets:/secrets/hotplug-service
      - gateway-secrets:/secrets/hotplug-gateway
      - operator-secrets:/secrets/hotplug-operator
      - caller-secrets:/secrets/hotplug-caller

  nats:
    <<: *confined
    image: nats:2.15-alpine
    command: [nats-server, -c, /etc/nats/conf/nats.conf]
    environment: {GOGC: "400", GOMEMLIMIT: 1600MiB}  # Fewer garbage collections, for as long as memory allows.
    restart: unless-stopped
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes: ["./deploy/nats:/etc/nats/conf:ro", "nats-secrets:/etc/nats/secrets:ro", "nats-data:/data"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -Y, "off", -qO-, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      start_period: 5m

  redis:
    <<: *confined
    image: redis:8-alpine
    command: [redis-server, /etc/redis/conf/redis.conf]
    user: redis
    restart: unless-stopped
    volumes: ["./deploy/redis:/etc/redis/conf:ro", "redis-secrets:/etc/redis/secrets:ro", "redis-data:/data"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, sh, /etc/redis/conf/ping.sh]
      interval: 2s
      start_period: 5m

  # POSTGRES=1 docker compose --profile postgres up
  postgres:
    <<: *confined
    profiles: [postgres]
    image: pgvector/pgvector:pg18
    entrypoint: [sh, /etc/postgres/conf/start.sh]
    user: postgres
    restart: unless-stopped
    tmpfs: [/tmp]
    volumes:
      - ./deploy/postgres:/etc/postgres/conf:ro
      - postgres-secrets:/etc/postgres/secrets:ro
      - postgres-data:/var/lib/postgresql
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, pg_isready, -h, /tmp, -p, "5432", -U, postgres]
      interval: 2s
      start_period: 5m

  registry:
    <<: *service
    command: [serve, registry]

  runtime:
    <<: *service
    command: [serve, runtime]
    env_file: [{path: .env, required: false}] # Model keys, for references such as ${OPENAI_API_KEY}.

  publisher:
    <<: *service
    command: [serve, publisher]
    env_file: [{path: .env, required: false}]

  gateway:
    <<: *service
    command: [serve, gateway, --host, 0.0.0.0, --port, "8700"]
    ports: ["127.0.0.1:${GATEWAY_PORT:-8700}:8700"]
    volumes: ["gateway-secrets:/run/secrets/hotplug:ro"]
    environment:
      <<: *settings
      HOTPLUG_GATEWAY_READ_TOKENS_FILE: /run/secrets/hotplug/read-tokens
      HOTPLUG_GATEWAY_INVOKE_TOKENS_FILE: /run/secrets/hotplug/invoke-tokens
      HOTPLUG_GATEWAY_ADMIN_TOKENS_FILE: /run/secrets/hotplug/admin-tokens

  # Applies the example, or the folder that APP names. Also:  docker compose run --rm --no-deps cli status
  cli:
    <<: *image
    command: [apply, hotplug.yaml]
    working_dir: /app
    environment:
      <<: *nats
      HOTPLUG_NATS_USER: hotplug-operator
    volumes:
      - ${APP:-./deploy/example}:/app:ro
      - operator-secrets:/run/secrets/hotplug:ro
      - caller-secrets:/run/secrets/caller:ro
    depends_on:
      registry: {condition: service_healthy}
      runtime: {condition: service_healthy}

  jaeger:
    profiles: [observe]
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    profiles: [observe]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus-data:/prometheus"]

volumes:
  nats-data:
  redis-data:
  postgres-data:
  prometheus-data:
  code-cache:
  original-secrets:
  nats-secrets:
  redis-secrets:
  postgres-secrets:
  service-secrets:
  gateway-secrets:
  operator-secrets:
  caller-secrets:
