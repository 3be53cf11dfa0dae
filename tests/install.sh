#!/usr/bin/env bash
# Installs the last commit outside the checkout in each way that users do, and tries each binary.
# The builds are not optimised, and share their dependencies in CARGO_TARGET_DIR.
set -euo pipefail
# A package lacks the workspace's profiles, and would build the dependencies anew.
export CARGO_PROFILE_DEV_DEBUG=false
checkout=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
broker=
trap '[[ -z $broker ]] || { kill "$broker"; wait; }; rm -rf "$work"' EXIT

# Usage: try DIR, which holds the binary.
try() {
    local stratalog=$1/stratalog log=$1/serve.log
    "$stratalog" serve --data-dir "$1/data" --listen 127.0.0.1:0 --peer-listen 127.0.0.1:0 --http-listen 127.0.0.1:0 &> "$log" &
    broker=$!
    until grep -qs 'is ready$' "$log"; do
        kill -0 "$broker" || { cat "$log"; exit 1; }
        sleep 0.1
    done
    STRATALOG_SERVER=$(grep -oP 'listens on \K\S+' "$log")
    export STRATALOG_SERVER
    "$stratalog" topic create orders
    "$stratalog" produce orders later --key alice --level 1
    diff <(echo later) <("$stratalog" consume orders --group kitchen -n 1)
    curl --silent --show-error --fail --output /dev/null "$(grep -oP 'console is at \K\S+' "$log")/app.js"
    kill "$broker"
    wait "$broker"
    broker=
}

git clone --quiet "$checkout" "$work/clone"
cd "$work"

# Cargo takes the sources of a git checkout for unchanged, and would reuse an earlier commit's crates.
(cd clone && cargo clean --workspace)
cargo install --debug --locked --root from-git --git "file://$work/clone" stratalog
try from-git/bin

(cd clone && deploy/dist.sh ../from-git/bin/stratalog ../dist)
tar --extract --file dist/*.tar.gz --one-top-level=unpacked --strip-components=1
try unpacked

(cd clone && cargo package --workspace --locked --no-verify --target-dir ../packed \
    --exclude stratalog-codegen --exclude stratalog-fuzz --exclude 'stratalog-test*')
rm -rf clone
# Until they are published, the packages find each other through patches.
mkdir .cargo packages
for package in packed/package/*.crate; do
    name=$(basename "${package%-*}")
    tar --extract --file "$package" --one-top-level="packages/$name" --strip-components=1
    [[ $name == stratalog ]] || echo "patch.crates-io.$name.path = 'packages/$name'" >> .cargo/config.toml
done
(cd packages/stratalog && cargo fetch)
cargo install --debug --locked --root from-packages --path packages/stratalog
try from-packages/bin
echo "installed from git, from the archive and from the packages, and each binary works"
