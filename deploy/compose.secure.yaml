# Three nodes with TLS and tokens, on ports 7420, 7430 and 7440. The first start makes the CA, the
# nodes' certificates and the admin token. Fetch what a client needs with:
#
#   docker compose -f deploy/compose.secure.yaml cp init:/data/ca.pem .
#   docker compose -f deploy/compose.secure.yaml cp init:/data/admin.token .
#
# For clients on other hosts, set STRATALOG_BIND=0.0.0.0, and STRATALOG_HOST to the name that they dial,
# from the first start on.
name: stratalog-secure

x-container: &container
  image: stratalog
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-node: &node
  <<: *container
  restart: unless-stopped
  depends_on:
    init: { condition: service_completed_successfully }
  # Time to hand over its leaderships.
  stop_grace_period: 30s

x-settings: &settings
  STRATALOG_PEERS: 1=node-1:7422,2=node-2:7422,3=node-3:7422
  STRATALOG_SECURITY_DIR: /secrets
  # For the image's health check.
  STRATALOG_CA: /secrets/ca.pem

# Each node sees its own directory, and neither the CA's key nor the admin token.
x-secrets: &secrets
  type: volume
  source: secrets
  target: /secrets
  read_only: true

services:
  init:
    <<: *container
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - security
      - init
      - /data
      - --node=node-1,${STRATALOG_HOST:-localhost}
      - --node=node-2,${STRATALOG_HOST:-localhost}
      - --node=node-3,${STRATALOG_HOST:-localhost}
    network_mode: none
    healthcheck: { disable: true }
    volumes: ["secrets:/data"]
  node-1:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 1
      STRATALOG_ADVERTISE: ${STRATALOG_HOST:-127.0.0.1}:7420
    ports: ["${STRATALOG_BIND:-127.0.0.1}:7420:7420"]
    volumes: ["node-1:/data", { <<: *secrets, volume: { subpath: node-1 } }]
  node-2:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 2
      STRATALOG_ADVERTISE: ${STRATALOG_HOST:-127.0.0.1}:7430
    ports: ["${STRATALOG_BIND:-127.0.0.1}:7430:7420"]
    volumes: ["node-2:/data", { <<: *secrets, volume: { subpath: node-2 } }]
  node-3:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 3
      STRATALOG_ADVERTISE: ${STRATALOG_HOST:-127.0.0.1}:7440
    ports: ["${STRATALOG_BIND:-127.0.0.1}:7440:7420"]
    volumes: ["node-3:/data", { <<: *secrets, volume: { subpath: node-3 } }]

volumes:
  secrets:
  node-1:
  node-2:
  node-3:
