#!/bin/sh
# Usage: dist.sh BINARY DIR. Packs a binary for this host, with the manual and the protos, into
# DIR/stratalog-VERSION-HOST.tar.gz, and writes its checksum beside it. Run it in the repository's root.
set -eu
binary=$1
dir=$2
name=$("$binary" --version | tr ' ' -)-$(rustc --print host-tuple)
root=$dir/$name

rm -rf "$root"
install -D --strip "$binary" "$root/stratalog"
git ls-files -z README.md CHANGELOG.md 'LICENSE-*' docs proto/stratalog/v1 deploy/alerts.yml |
    xargs -0 cp --parents --target-directory "$root"
mkdir "$root/completions"
"$binary" completions bash > "$root/completions/stratalog.bash"
"$binary" completions zsh > "$root/completions/_stratalog"
"$binary" completions fish > "$root/completions/stratalog.fish"

committed=$(git log -1 --format=%cI)
cd "$dir"
tar --create --gzip --file "$name.tar.gz" --sort=name --mtime="$committed" --owner=0 --group=0 --numeric-owner --remove-files "$name"
sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256"
