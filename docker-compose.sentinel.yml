# A primary with two replicas, and three Sentinels that know it as "main".
# Members tell each other and their clients of their addresses, so those are fixed.
name: unstale-sentinel

x-member: &member
  build: .
  restart: unless-stopped
  entrypoint: [member]
  environment:
    CACHE_PASSWORD: ${CACHE_PASSWORD:-example}

services:
  cache-1:
    <<: *member
    command: [primary, "172.28.1.11:6379"]
    networks: { default: { ipv4_address: 172.28.1.11 } }
    volumes: ["cache-1:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.1.11:6379"], interval: 5s }

  cache-2:
    <<: *member
    command: [replica, "172.28.1.12:6379", "172.28.1.11:6379"]
    networks: { default: { ipv4_address: 172.28.1.12 } }
    volumes: ["cache-2:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.1.12:6379"], interval: 5s }

  cache-3:
    <<: *member
    command: [replica, "172.28.1.13:6379", "172.28.1.11:6379"]
    networks: { default: { ipv4_address: 172.28.1.13 } }
    volumes: ["cache-3:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.1.13:6379"], interval: 5s }

  sentinel-1:
    <<: *member
    command: [sentinel, "172.28.1.21:26379", "172.28.1.11:6379"]
    networks: { default: { ipv4_address: 172.28.1.21 } }
    volumes: ["sentinel-1:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.1.21:26379"], interval: 5s }

  sentinel-2:
    <<: *member
    command: [sentinel, "172.28.1.22:26379", "172.28.1.11:6379"]
    networks: { default: { ipv4_address: 172.28.1.22 } }
    volumes: ["sentinel-2:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.1.22:26379"], interval: 5s }

  sentinel-3:
    <<: *member
    command: [sentinel, "172.28.1.23:26379", "172.28.1.11:6379"]
    networks: { default: { ipv4_address: 172.28.1.23 } }
    volumes: ["sentinel-3:/var/lib/unstale"]
    healthcheck: { test: [CMD, healthy, cache, "172.28.1.23:26379"], interval: 5s }

networks:
  default:
    ipam:
      # Other containers get their addresses from the upper half.
      config: [{ subnet: 172.28.1.0/24, ip_range: 172.28.1.128/25 }]

volumes:
  cache-1:
  cache-2:
  cache-3:
  sentinel-1:
  sentinel-2:
  sentinel-3:
