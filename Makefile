.PHONY: run build install dist image-root proto python-stubs go-stubs java-stubs examples
.PHONY: test test-console test-alerts test-install test-compose test-rabbitmq soak fuzz fuzz-build
.PHONY: lint lint-proto lint-python lint-drivers bench bench-quick bench-soak

TARGET := $(or $(CARGO_TARGET_DIR),target)
PYTHON := $(CURDIR)/target/python
PROTOC := $(PYTHON)/bin/python -m grpc_tools.protoc -I proto proto/stratalog/v1/*.proto

# One node on 127.0.0.1:7420, with its data in ./stratalog-data.
run: build
	$(TARGET)/release/stratalog serve

build:
	cargo build --release --locked -p stratalog

# Into ~/.cargo/bin.
install:
	cargo install --locked --path crates/cli --target-dir $(TARGET)

# A release archive and its checksum, in target/dist.
dist: build
	deploy/dist.sh $(TARGET)/release/stratalog target/dist

# `cargo install` of the last commit, from git and from the packaged crates. Each binary must then work.
test-install:
	CARGO_INCREMENTAL=0 CARGO_TARGET_DIR=$(abspath $(TARGET))/install tests/install.sh

# Building the binary along with the tests spares its dependencies a second build with other features.
test:
	cargo build --workspace --locked --bins --tests
	STRATALOG_TEST_BINARY=$(TARGET)/debug/stratalog cargo test --workspace --locked --no-fail-fast

# The linter of all JavaScript, and the console's pages in Chromium. It needs Node 26 and chromium.
test-console:
	cargo build --workspace --locked --bins --tests
	npm ci --prefix tests/console --no-audit --no-fund
	tests/console/node_modules/.bin/biome ci --error-on-warnings
	STRATALOG_TEST_BINARY=$(TARGET)/debug/stratalog node --test tests/console/console.test.js

# It needs promtool.
test-alerts:
	promtool check rules deploy/alerts.yml
	promtool test rules tests/alerts.test.yml

# Many rounds of the fault suite, as root; see docs/testing.md. For example: make soak SOAK='--faults kill,cut'
soak:
	cargo build --profile quick --locked -p stratalog -p stratalog-tests
	STRATALOG_TEST_BINARY=$(TARGET)/quick/stratalog $(TARGET)/quick/soak $(SOAK)

# Each target in FUZZ under libFuzzer; see docs/testing.md. It needs a C++ compiler.
FUZZ := batch compressed frame journal pattern position
FUZZ_SECONDS := 600
HOST = $(shell rustc --print host-tuple)
COVERAGE := level=4 inline-8bit-counters pc-table trace-compares
fuzz: fuzz-build
	set -e; for name in $(FUZZ); do \
		mkdir -p target/corpus/$$name; \
		TMPDIR=/dev/shm STRATALOG_FUZZ=$$name $(TARGET)/$(HOST)/fuzz/fuzz target/corpus/$$name \
			-max_total_time=$(FUZZ_SECONDS) -timeout=60 -artifact_prefix=target/corpus/$$name-; \
	done

# Naming the target keeps the instrumentation out of build scripts.
fuzz-build:
	RUSTFLAGS='-Cpasses=sancov-module $(COVERAGE:%=-Cllvm-args=-sanitizer-coverage-%)' cargo build --locked \
		--profile fuzz --target $(HOST) -p stratalog-fuzz --features driver,libfuzzer-sys/link_libfuzzer

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --features stratalog-fuzz/driver --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked

# Needs buf. It fails if the committed code is not what proto/ generates.
lint-proto: proto
	buf lint proto
	git diff --exit-code -- '*/src/generated/*'

lint-python: python-stubs
	$(PYTHON)/bin/ruff check
	$(PYTHON)/bin/ruff format --check
	MYPYPATH=$(PYTHON)/stubs $(PYTHON)/bin/mypy --strict --cache-dir $(PYTHON)/cache docs/examples
	cd benches && $(PYTHON)/bin/mypy --cache-dir $(PYTHON)/cache

# Python's tools, and with them protoc.
$(PYTHON)/installed: .ci/requirements.txt
	python3 -m venv $(PYTHON)
	$(PYTHON)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

# Into target/python/stubs.
python-stubs: $(PYTHON)/installed
	mkdir -p $(PYTHON)/stubs
	PATH="$(PYTHON)/bin:$$PATH" $(PROTOC) --python_out=$(PYTHON)/stubs --grpc_python_out=$(PYTHON)/stubs \
		--mypy_out=quiet:$(PYTHON)/stubs --mypy_grpc_out=quiet:$(PYTHON)/stubs

# Into stratalog/v1 of the module in GO_MODULE.
GO_MODULE := docs/examples/go
go-stubs: $(PYTHON)/installed
	GOBIN=$(CURDIR)/target/go go -C docs/examples/go install tool
	PATH="$(CURDIR)/target/go:$$PATH" $(PROTOC) --go_out=$(GO_MODULE) --go-grpc_out=$(GO_MODULE)

# Compiled into target/java/classes, with the jars that they need in target/java/dependency.
java-stubs:
	mvn --batch-mode --quiet --file docs/examples/java compile dependency:copy-dependencies

# Builds and lints docs/examples, which `make test` then runs. It needs Python, Go, Java, Maven and Node.
JAVA_STUBS := target/java/classes:target/java/dependency/*
examples: lint-python go-stubs java-stubs
	! gofmt -d docs/examples/go/*.go | grep .
	go -C docs/examples/go vet
	go -C docs/examples/go build -o $(CURDIR)/target/go/orders
	javac -Xlint:all -Werror -cp '$(JAVA_STUBS)' -d target/java/orders docs/examples/java/Orders.java
	cd docs/examples/node && npm ci --ignore-scripts --no-audit --no-fund && npm run --silent types && npx tsc

# Rewrites crates/*/src/generated from proto/. It also settles a merge conflict there.
proto:
	cargo run --locked -p stratalog-codegen

# Stratalog beside its peers; see docs/benchmarks.md. For example: make bench BENCH='streams --repeats 3'
bench: build
	python3 -m benches.harness --stratalog $(TARGET)/release/stratalog $(BENCH)

# About two minutes: one node, against Kafka at its default.
bench-quick: build
	python3 -m benches.harness --stratalog $(TARGET)/release/stratalog \
		'produce-*-1-node' one-write-1-node --system stratalog --system kafka --repeats 3

# A steady mixed load on three nodes, for 30 minutes. For example: make bench-soak BENCH='--minutes 5'
bench-soak: build
	python3 -m benches.harness.soak --stratalog $(TARGET)/release/stratalog $(BENCH)

# The benchmark's drivers in Java, C and Go. It needs Maven, micromamba, a C compiler and Go.
lint-drivers:
	python3 -m benches.harness.install
	$(MAKE) go-stubs GO_MODULE=benches/drivers/go
	go -C benches/drivers/go vet .
	! gofmt -d benches/drivers/go/*.go | grep .

# The files of the Docker image, in target/image.
image-root: build
	deploy/image-root.sh $(TARGET)/release/stratalog target/image

# deploy/compose.yaml under a real Docker engine; the script says what it needs.
test-compose: image-root
	deploy/test-compose.sh $(TARGET)/release/stratalog

# Topic exchanges against those of a real RabbitMQ, on 30,000 seeded pairs of pattern and key.
test-rabbitmq: build
	python3 -m benches.harness.patterns --stratalog $(TARGET)/release/stratalog
