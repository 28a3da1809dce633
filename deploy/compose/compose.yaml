# Two sites on one machine, to try wanbridge with Prometheus and Grafana: docker compose up --build
# The passwords are no secret, so every port is published on loopback only.
name: wanbridge

x-broker: &broker
  image: rabbitmq:4.2-management
  environment:
    RABBITMQ_DEFAULT_USER: bridge
    RABBITMQ_DEFAULT_PASS: ${BRIDGE_PASSWORD:-bridge}

# A sidecar waits for its brokers by itself. It depends on its own so as to stop first, and send its last acks.
x-sidecar: &sidecar
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  environment:
    BRIDGE_PASSWORD: ${BRIDGE_PASSWORD:-bridge}
  # The directory, because a file mounted by itself would not show an editor's save.
  volumes: ["./wanbridge:/etc/wanbridge:ro"]
  mem_limit: 288m # --max-memory, and an eighth more for the kernel's socket buffers
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 45s

services:
  rabbit-eu:
    <<: *broker
    hostname: rabbit-eu
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
  rabbit-us:
    <<: *broker
    hostname: rabbit-us
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]

  wanbridge-eu:
    <<: *sidecar
    depends_on: [rabbit-eu]
    command: [run, --config=/etc/wanbridge/wanbridge.yaml, --site=eu, "--listen=:9720", --max-memory=256MiB]
    ports: ["127.0.0.1:9720:9720"]
  wanbridge-us:
    <<: *sidecar
    depends_on: [rabbit-us]
    command: [run, --config=/etc/wanbridge/wanbridge.yaml, --site=us, "--listen=:9720", --max-memory=256MiB]
    ports: ["127.0.0.1:9721:9720"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/wanbridge.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/wanbridge.yaml:ro
      - ../grafana/wanbridge.json:/etc/grafana/dashboards/wanbridge.json:ro
    ports: ["127.0.0.1:3000:3000"]
