#!/bin/sh
# Usage: image-root.sh BINARY DIR. Lays out the image's files: DIR/root, and the empty directories
# DIR/data and DIR/secrets, from which new volumes take their owner.
set -eu
binary=$1
dir=$2

rm -rf "$dir"
mkdir -p "$dir/data"
for node in node node-1 node-2 node-3; do
    mkdir -p "$dir/secrets/$node"
done
install -D --strip "$binary" "$dir/root/bin/stratalog"
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do
    install -D "$library" "$dir/root$library"
done
