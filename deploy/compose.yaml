# docker compose up                              everything, waiting for your logs
# docker compose --profile demo-traffic up       with an agent that drifts and recovers
#
# Nothing here has a real password, so every port is published on loopback only.
name: offscript

x-offscript: &offscript
  build: ..
  environment:
    OFFSCRIPT_DATABASE: postgresql://offscript:offscript@postgres:5432/offscript
    OFFSCRIPT_KAFKA: kafka:19092
    OFFSCRIPT_TOPIC: agent-logs
    OFFSCRIPT_OUTPUT_TOPIC: offscript-events
    OFFSCRIPT_ALLOW_UNAUTHENTICATED: "true"
    OFFSCRIPT_PUBLIC_URL: http://localhost:8000
    OFFSCRIPT_GRAFANA_URL: http://localhost:3000
  depends_on:
    kafka: {condition: service_healthy}
    postgres: {condition: service_healthy}

services:
  offscript:
    <<: *offscript
    command: [serve]
    ports: ["127.0.0.1:8000:8000"]
    restart: unless-stopped
    stop_grace_period: 45s

  demo-traffic:
    <<: *offscript
    command: [demo-traffic]
    profiles: [demo-traffic]
    healthcheck: {disable: true}
    init: true

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_NUM_PARTITIONS: 6
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 12
    restart: unless-stopped

  postgres:
    image: postgres:18.6
    environment:
      POSTGRES_USER: offscript
      POSTGRES_PASSWORD: offscript
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, because the server that sets up a new database answers only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, offscript]
      interval: 3s
      retries: 20
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.16.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.34.1
    command: ["--config.file=/etc/alertmanager/${ALERTMANAGER_CONFIG:-alertmanager.yml}", --storage.path=/alertmanager]
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager:/etc/alertmanager:ro"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/drift.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

volumes:
  kafka:
  postgres:
  prometheus:
