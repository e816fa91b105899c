# One Kafka broker, and three nodes on ports 8080 to 8082. See docs/install.md.
name: troupe

x-environment: &environment
  TROUPE_SECRET: ${TROUPE_SECRET:?set it to the output of openssl rand -hex 32}
  TROUPE_CLUSTER_SECRET: ${TROUPE_CLUSTER_SECRET:?set it to the output of openssl rand -hex 32}
  TROUPE_KAFKA: kafka:9092
  TROUPE_CLUSTER_LISTEN: 0.0.0.0:7946
  TROUPE_SEEDS: node1:7946,node2:7946,node3:7946

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *environment
  volumes: ["./troupe.yaml:/etc/troupe/troupe.yaml:ro"]
  depends_on: {kafka: {condition: service_healthy}}

services:
  node1: {<<: *node, command: [run, --name, node1, --advertise, node1], ports: ["127.0.0.1:8080:8080"]}
  node2: {<<: *node, command: [run, --name, node2, --advertise, node2], ports: ["127.0.0.1:8081:8080"]}
  node3: {<<: *node, command: [run, --name, node3, --advertise, node3], ports: ["127.0.0.1:8082:8080"]}

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

volumes:
  kafka: {}
