#!/usr/bin/env bash
# Usage: test-compose.sh BINARY, after `make image-root`, as root.
#
# Runs compose.yaml under a Docker engine of its own, in a network namespace of its own, and checks
# that every acknowledged record survives `docker kill`, and `down` and `up`. Then it runs
# compose.secure.yaml, which must refuse a client without a token and serve one with it.
# It needs dockerd, docker, docker-compose, iptables and unshare.
set -euo pipefail
stratalog=$(realpath "$1")
cd "$(dirname "$0")/.."

if [[ ${2-} != inside ]]; then
    exec unshare --net "$PWD/deploy/test-compose.sh" "$stratalog" inside
fi
ip link set lo up

work=$(mktemp -d)
export DOCKER_HOST=unix://$work/docker.sock COMPOSE_FILE=deploy/compose.yaml
dockerd --host "$DOCKER_HOST" --data-root "$work/root" --exec-root "$work/run" \
    --pidfile "$work/pid" >"$work/log" 2>&1 &
engine=$!
finish() {
    (($? == 0)) || { docker-compose logs --tail 20; tail "$work/log"; } >&2 || true
    docker-compose down --volumes >/dev/null 2>&1 || true
    kill "$engine" && wait "$engine"
    umount "$work/run/netns/default" 2>/dev/null || true
    rm -rf "$work"
}
trap finish EXIT
for _ in {1..60}; do
    docker info >/dev/null 2>&1 && break
    sleep 0.5
done

up() { docker-compose up --no-build --wait --wait-timeout 120 2>/dev/null; }
# Reads through one port, and compares with the first $2 numbers.
expect() {
    "$stratalog" -s "127.0.0.1:$1" consume numbers --until end | sort -n | cmp - <(seq "$2")
    echo "all $2 records are there, read through port $1"
}

DOCKER_BUILDKIT=0 docker build --quiet --file deploy/Dockerfile --target prebuilt --tag stratalog .
docker image ls stratalog
up
"$stratalog" -s 127.0.0.1:7420 topic create numbers

# Node 2 is killed while a producer writes through node 3.
{
    seq 100000
    docker kill stratalog-node-2-1 >&2
    seq 100001 200000
} | "$stratalog" -s 127.0.0.1:7440 produce numbers
expect 7420 200000

up
seq 200001 300000 | "$stratalog" -s 127.0.0.1:7430 produce numbers
docker-compose down 2>/dev/null
up
for port in 7420 7430 7440; do
    expect "$port" 300000
done
docker-compose down --volumes 2>/dev/null

export COMPOSE_FILE=deploy/compose.secure.yaml
up
docker-compose cp init:/secrets/ca.pem "$work" 2>/dev/null
docker-compose cp init:/secrets/admin.token "$work" 2>/dev/null
export STRATALOG_CA=$work/ca.pem
{ "$stratalog" topic list 2>&1 || true; } | grep 'needs a token'
export STRATALOG_TOKEN_FILE=$work/admin.token
"$stratalog" topic create numbers
seq 100000 | "$stratalog" -s 127.0.0.1:7430 produce numbers
docker-compose down 2>/dev/null
up
expect 7440 100000
