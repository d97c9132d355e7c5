# MySQL, Kafka, the reader, a worker and the cache server, with an example shop.
# The default passwords are for a trial: ports are published on loopback only.
name: unstale

x-pipeline: &pipeline
  build: .
  restart: unless-stopped
  environment:
    MYSQL_PASSWORD: ${MYSQL_PASSWORD:-example}
    CACHE_PASSWORD: ${CACHE_PASSWORD:-example}
  volumes:
    - ./docker:/etc/unstale:ro
  healthcheck:
    test: [CMD, healthy, pipeline, "9464"]
    interval: 5s
    start_period: 60s

services:
  mysql:
    image: mysql:8.4
    restart: unless-stopped
    environment:
      MYSQL_ROOT_PASSWORD: ${MYSQL_ROOT_PASSWORD:-example}
      MYSQL_USER: unstale
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:-example}
    ports:
      - 127.0.0.1:3306:3306
    volumes:
      - ./docker/mysql:/docker-entrypoint-initdb.d:ro
      - mysql:/var/lib/mysql
    healthcheck:
      # Over TCP, which the server opens only once the example schema is loaded.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]
      interval: 5s
      start_period: 120s

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 15s
      start_period: 60s

  cache:
    build: .
    restart: unless-stopped
    command: [cache, --bind, 0.0.0.0, --port, "6379", --requirepass, "${CACHE_PASSWORD:-example}"]
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - cache:/var/lib/unstale
    healthcheck:
      test: [CMD, healthy, cache, "6379"]
      interval: 5s

  ingest:
    <<: *pipeline
    command: [ingest, -c, /etc/unstale/unstale.toml]
    depends_on:
      mysql: { condition: service_healthy }
      kafka: { condition: service_healthy }

  worker:
    <<: *pipeline
    command: [worker, -c, /etc/unstale/unstale.toml]
    depends_on:
      kafka: { condition: service_healthy }
      cache: { condition: service_healthy }

volumes:
  mysql:
  kafka:
  cache:
