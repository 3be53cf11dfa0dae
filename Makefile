.PHONY: test-console test-alerts run build install test soak lint lint-proto lint-python python-stubs go-stubs java-stubs proto lint-drivers bench bench-quick bench-soak test-rabbitmq image-root test-compose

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

# Building the binary along with the tests spares its dependencies a second build with other features.
test:
	cargo build --workspace --locked --bins --tests
	STRATALOG_TEST_BINARY=$(TARGET)/debug/stratalog cargo test --workspace --locked --no-fail-fast

# The console's linter, and its pages in Chromium. It needs Node 20 and chromium.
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
	STRATALOG_TEST_BINARY=target/quick/stratalog target/quick/soak $(SOAK)

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings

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
