export PATH := $(CURDIR)/.tools/bin:$(PATH):$(HOME)/.cargo/bin
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
PREFIX ?= $(HOME)/.local

.PHONY: run build install dist test test-full test-slow lint loadtest soak bench fuzz images test-images cluster-up cluster-down

# Builds, serves and deploys an example. ARGS go to `fissile serve`.
run: build
	@scripts/run $(ARGS)

build:
	@scripts/setup build
	cargo build --release --locked

install: build
	install -D "$(TARGET)/release/fissile" "$(PREFIX)/bin/fissile"

# A release archive and its checksum, in dist/.
dist:
	@scripts/dist

# Files start in their order, so the quick ones of tests/protocol come last and no worker waits.
PYTEST := FISSILE_BIN=$(TARGET)/debug/fissile .venv/bin/pytest -n 4 --dist loadfile --no-loadscope-reorder

# The checks for every change. The last two lines drive the real binary, on this machine and on the test cluster.
test: lint
	cargo test --workspace --locked
	npm test
	$(PYTEST) -m 'not slow'
	FISSILE_BIN=$(TARGET)/debug/fissile scripts/cluster-test --if-possible

# Those, and then the checks that take too long for every change.
test-full: test
	$(MAKE) test-slow

# Long runs under faults, and the tests that need the cluster to themselves.
test-slow:
	@scripts/setup test
	cargo build --locked
	$(PYTEST) -m slow
	FISSILE_BIN=$(TARGET)/debug/fissile FISSILE_SKIP_STORE=1 scripts/cluster-test --with-release \
		-p tests.cluster.selection -m alone -n0 tests/e2e tests/cluster

lint:
	@scripts/setup test
	cargo fmt --all --check
	rustfmt --edition 2024 --check tests/fuzz/fuzz_targets/*.rs $$(find environments/rust examples/rust -name '*.rs')
	cargo-deny --locked check --hide-inclusion-graph bans licenses sources
	cargo-machete
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --manifest-path environments/rust/builder/fission-rust/Cargo.toml --locked \
		--target-dir $(TARGET)/fission-rust -- -D warnings
	shellcheck -x .ci/run $$(find scripts -type f) environments/*/builder/build environments/*/*/prepare \
		environments/*/*/*.sh environments/*/*/init $$(find examples -name '*.sh')
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	npx eslint .
	npx tsc
	npx tsc -p tsconfig.console.json
	test -z "$$(gofmt -l loadtest environments/go examples/go)"
	go vet examples/go/hello.go
	for module in $$(find loadtest environments/go examples/go -name go.mod); do \
		go vet -C $$(dirname $$module) ./... || exit; done

# The whole system beside its peers. ARGS choose workloads; see ARGS=--help.
loadtest: build
	@scripts/setup loadtest
	FISSILE_BIN=$(TARGET)/release/fissile .venv/bin/python -m loadtest $(ARGS)

# Twenty minutes of traffic under faults, on this machine. For ARGS, see ARGS=--help.
soak: build
	@scripts/setup test
	FISSILE_BIN=$(TARGET)/release/fissile .venv/bin/python -m loadtest.soak $(ARGS)

bench:
	@scripts/setup build
	cargo bench -p fissile-bench

# ARGS are the seconds for each target.
fuzz:
	@scripts/setup build
	scripts/fuzz $(ARGS)

# Builds every image and pushes it: make images REGISTRY=registry.example.com/fissile [TAG=...]
# scripts/publish-images lists the other settings, such as PLATFORMS=linux/amd64,linux/arm64.
images:
	@scripts/publish-images

# Builds the Dockerfiles over stand-in base images, and runs what they make. ARGS go to pytest.
test-images:
	@scripts/setup cluster
	scripts/test-images $(ARGS)

# The test cluster, with the images built and the chart installed. ARGS go to Helm.
cluster-up:
	@scripts/cluster-up $(ARGS)
	@echo 'Run commands in it, as in: scripts/cluster exec kubectl get pods --all-namespaces'
	@echo 'Stop it with: make cluster-down'

cluster-down:
	@scripts/cluster down
