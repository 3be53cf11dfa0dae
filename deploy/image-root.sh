#!/bin/sh
# Usage: image-root.sh BINARY DIR. Lays out the image's files: DIR/root, and the empty DIR/data.
set -eu
binary=$1
dir=$2

rm -rf "$dir"
mkdir -p "$dir/data"
install -D --strip "$binary" "$dir/root/bin/stratalog"
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do
    install -D "$library" "$dir/root$library"
done
