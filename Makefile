.PHONY: run build install test lint proto bench bench-quick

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

# Stratalog beside its peers; see docs/benchmarks.md. For example: make bench BENCH='streams --repeats 3'
bench: build
	python3 -m benches.harness $(BENCH)

# About two minutes: one node, against Kafka at its default.
bench-quick: build
	python3 -m benches.harness 'produce-*-1-node' one-write-1-node --system stratalog --system kafka --repeats 3
