.PHONY: run build install test lint proto

# One node on 127.0.0.1:7420, with its data in ./stratalog-data.
run: build
	target/release/stratalog serve

build:
	cargo build --release --locked -p stratalog

# Into ~/.cargo/bin.
install:
	cargo install --locked --path crates/cli --target-dir target

test:
	cargo test --workspace --locked

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

# Rewrites crates/*/src/generated from proto/. It also settles a merge conflict there.
proto:
	cargo run --locked -p stratalog-codegen
