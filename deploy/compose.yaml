# Three nodes, for this host only: clients use 127.0.0.1:7420, :7430 or :7440. Each has its console on the next port.
name: stratalog

x-node: &node
  image: stratalog
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  # Time to hand over its leaderships.
  stop_grace_period: 30s

x-settings: &settings
  STRATALOG_PEERS: 1=node-1:7422,2=node-2:7422,3=node-3:7422
  # Beyond loopback only inside this file's own network.
  STRATALOG_INSECURE: "true"

services:
  node-1:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 1
      STRATALOG_ADVERTISE: 127.0.0.1:7420
    ports: ["127.0.0.1:7420:7420", "127.0.0.1:7421:7421"]
    volumes: ["node-1:/data"]
  node-2:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 2
      STRATALOG_ADVERTISE: 127.0.0.1:7430
    ports: ["127.0.0.1:7430:7420", "127.0.0.1:7431:7421"]
    volumes: ["node-2:/data"]
  node-3:
    <<: *node
    environment:
      <<: *settings
      STRATALOG_NODE_ID: 3
      STRATALOG_ADVERTISE: 127.0.0.1:7440
    ports: ["127.0.0.1:7440:7420", "127.0.0.1:7441:7421"]
    volumes: ["node-3:/data"]

volumes:
  node-1:
  node-2:
  node-3:
