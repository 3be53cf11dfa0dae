# Three nodes with TLS and tokens, on ports 7420, 7430 and 7440. The first start makes the CA, the
# nodes' certificates and the admin token. Fetch what a client needs with:
#
#   docker compose -f deploy/compose.secure.yaml cp init:/secrets/ca.pem .
#   docker compose -f deploy/compose.secure.yaml cp init:/secrets/admin.token .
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
  STRATALOG_SECURITY_DIR: /secrets/node
  # For the image's health check.
  STRATALOG_CA: /secrets/node/ca.pem

services:
  init:
    <<: *container
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - security
      - init
      - /secrets
      - --node=node-1,${STRATALOG_HOST:-localhost}
      - --node=node-2,${STRATALOG_HOST:-localhost}
      - --node=node-3,${STRATALOG_HOST:-localhost}
    network_mode: none
    healthcheck: { disable: true }
    # Each node gets only its own volume, and neither the CA's key nor the admin token.
    volumes:
      - secrets:/secrets
      - secrets-1:/secrets/node-1
      - secrets-2:/secrets/node-2
      - secrets-3:/secrets/node-3
  node-1:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 1
      STRATALOG_ADVERTISE: ${STRATALOG_HOST:-127.0.0.1}:7420
    ports: ["${STRATALOG_BIND:-127.0.0.1}:7420:7420", "${STRATALOG_BIND:-127.0.0.1}:7421:7421"]
    volumes: ["node-1:/data", "secrets-1:/secrets/node:ro"]
  node-2:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 2
      STRATALOG_ADVERTISE: ${STRATALOG_HOST:-127.0.0.1}:7430
    ports: ["${STRATALOG_BIND:-127.0.0.1}:7430:7420", "${STRATALOG_BIND:-127.0.0.1}:7431:7421"]
    volumes: ["node-2:/data", "secrets-2:/secrets/node:ro"]
  node-3:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 3
      STRATALOG_ADVERTISE: ${STRATALOG_HOST:-127.0.0.1}:7440
    ports: ["${STRATALOG_BIND:-127.0.0.1}:7440:7420", "${STRATALOG_BIND:-127.0.0.1}:7441:7421"]
    volumes: ["node-3:/data", "secrets-3:/secrets/node:ro"]

volumes:
  secrets:
  secrets-1:
  secrets-2:
  secrets-3:
  node-1:
  node-2:
  node-3:
