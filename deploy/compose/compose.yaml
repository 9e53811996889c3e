# A nightly job on one host: Prefect with PostgreSQL, a Dask cluster over TLS, and S3.
# The passwords come from a .env file beside this one. docs/deployment.md says how to make it.
name: saliency

x-saliency: &saliency
  image: saliency-flows
  pull_policy: never
  init: true
  restart: unless-stopped

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: saliency
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?set it in .env}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-prefect-login: &prefect-login saliency:${PREFECT_PASSWORD:?set it in .env}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      start_period: 1m

  prefect:
    <<: *saliency
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_HOME: /state
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: *prefect-login
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      # Leases in memory are lost at a restart, and the schedule's one slot would stay taken.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /state/ui
    volumes: ["prefect:/state"]
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 10s
      start_period: 2m
    depends_on:
      postgres: {condition: service_healthy}

  s3:
    image: chrislusf/seaweedfs:4.09
    restart: unless-stopped
    # Only the S3 port asks for a password, so the others stay inside the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *s3-keys
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]

  tls:
    <<: *saliency
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    restart: "no"
    command: make-tls.sh /tls
    volumes: ["tls:/tls"]

  scheduler:
    <<: *saliency
    command: dask scheduler --host tls://scheduler:8786 --dashboard-address 127.0.0.1:8787
    volumes: ["tls:/tls:ro"]
    depends_on:
      tls: {condition: service_completed_successfully}

  worker:
    <<: *saliency
    command: >-
      dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 0
      --no-dashboard --worker-class flows.clusters.nodes.Worker
    environment: *s3-client
    volumes: ["tls:/tls:ro"]
    deploy:
      replicas: ${WORKERS:-3}
    depends_on: [scheduler, s3]

  serve:
    <<: *saliency
    command: [saliency, serve, /jobs/job.toml, --cron, "${CRON:-0 2 * * *}"]
    stop_grace_period: 15s
    environment:
      <<: *s3-client
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: *prefect-login
      PREFECT_UI_URL: http://127.0.0.1:4200
    volumes: ["tls:/tls:ro", "./jobs:/jobs:ro"]
    depends_on:
      prefect: {condition: service_healthy}
      worker: {condition: service_started}

volumes:
  postgres:
  prefect:
  s3:
  tls:
