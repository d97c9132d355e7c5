# A cluster of three primaries, each with a replica.
# Members tell each other and their clients of their addresses, so those are fixed.
name: unstale-cluster

x-member: &member
  build: .
  restart: unless-stopped
  entrypoint: [member]
  environment: &password
    CACHE_PASSWORD: ${CACHE_PASSWORD:-example}

services:
  node-1:
    <<: *member
    command: [node, "172.28.2.11:6379"]
    networks: { default: { ipv4_address: 172.28.2.11 } }
    volumes: ["node-1:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.2.11:6379"], interval: 5s }

  node-2:
    <<: *member
    command: [node, "172.28.2.12:6379"]
    networks: { default: { ipv4_address: 172.28.2.12 } }
    volumes: ["node-2:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.2.12:6379"], interval: 5s }

  node-3:
    <<: *member
    command: [node, "172.28.2.13:6379"]
    networks: { default: { ipv4_address: 172.28.2.13 } }
    volumes: ["node-3:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.2.13:6379"], interval: 5s }

  node-4:
    <<: *member
    command: [node, "172.28.2.14:6379"]
    networks: { default: { ipv4_address: 172.28.2.14 } }
    volumes: ["node-4:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.2.14:6379"], interval: 5s }

  node-5:
    <<: *member
    command: [node, "172.28.2.15:6379"]
    networks: { default: { ipv4_address: 172.28.2.15 } }
    volumes: ["node-5:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.2.15:6379"], interval: 5s }

  node-6:
    <<: *member
    command: [node, "172.28.2.16:6379"]
    networks: { default: { ipv4_address: 172.28.2.16 } }
    volumes: ["node-6:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.2.16:6379"], interval: 5s }

  # Joins the nodes on their first start, and exits.
  form:
    build: .
    entrypoint: [form-cluster]
    environment: *password
    command:
      - 172.28.2.11:6379
      - 172.28.2.12:6379
      - 172.28.2.13:6379
      - 172.28.2.14:6379
      - 172.28.2.15:6379
      - 172.28.2.16:6379
    depends_on:
      node-1: { condition: service_healthy }
      node-2: { condition: service_healthy }
      node-3: { condition: service_healthy }
      node-4: { condition: service_healthy }
      node-5: { condition: service_healthy }
      node-6: { condition: service_healthy }

networks:
  default:
    ipam:
      # Other containers get their addresses from the upper half.
      config: [{ subnet: 172.28.2.0/24, ip_range: 172.28.2.128/25 }]

volumes:
  node-1:
  node-2:
  node-3:
  node-4:
  node-5:
  node-6:
