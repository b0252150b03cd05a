# Neither UI asks for a login, so their ports are published on loopback only.

# The services share the image's layers but not its tag, which parallel builds would compete for.
x-kgeflow: &kgeflow
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: cpu
    args:
      TORCH_INDEX: ${TORCH_INDEX:-}
  init: true
  restart: unless-stopped

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 120s

x-client: &client
  KGEFLOW_STORE: /store
  KGEFLOW_MLFLOW_URL: http://127.0.0.1:5000
  MLFLOW_TRACKING_URI: http://mlflow:5000
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_UI_URL: http://127.0.0.1:4200

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: kgeflow
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?choose a password and put it in docker/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      # Over TCP, which the server of the first set-up does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=kgeflow, --dbname=mlflow]

  prefect:
    <<: *kgeflow
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      PGPASSWORD: *password # not in the URL, where it would need escaping
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://kgeflow@postgres:5432/prefect
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /var/lib/kgeflow
      # In memory, a restart would leave a pipeline's one slot taken.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_HOME: /var/lib/kgeflow
    volumes:
      - prefect:/var/lib/kgeflow
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  mlflow:
    <<: *kgeflow
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --backend-store-uri=postgresql+psycopg2://kgeflow@postgres:5432/mlflow
      - --artifacts-destination=/artifacts
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
    environment:
      PGPASSWORD: *password
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes:
      - artifacts:/artifacts
    ports:
      - 127.0.0.1:5000:5000
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  worker:
    <<: *kgeflow
    image: kgeflow:cpu
    command: [kgeflow, worker, --pool=cpu, --with-healthcheck]
    stop_grace_period: 45s # for a checkpoint
    environment:
      <<: *client
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8080"
    volumes:
      - worker:/var/lib/kgeflow
      - store:/store
      - ./data:/data:ro
    depends_on:
      prefect: { condition: service_healthy }
      mlflow: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

  # It runs once at each `up`. The worker has made the pool by then, or it tries again.
  deploy:
    <<: *kgeflow
    command: [kgeflow, deploy, --config=/pipelines.toml, --pool=cpu]
    restart: on-failure:5
    environment: *client
    volumes:
      - store:/store
      - ./data:/data:ro
      - ./pipelines.toml:/pipelines.toml:ro
    depends_on:
      worker: { condition: service_healthy }

volumes:
  artifacts:
  postgres:
  prefect:
  store:
  worker:
