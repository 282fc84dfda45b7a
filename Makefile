# Each target first installs what it needs and the machine lacks, and says so.

SLURM ?= 24.11
BIN := $(or $(CARGO_TARGET_DIR),target)/debug
AS_ROOT := --config 'target."cfg(unix)".runner="$(CURDIR)/scripts/as-root.sh"'
export SLURM

.PHONY: run build test test-corpus test-all demo lint

# This machine as a one-node cluster.
run:
	@scripts/setup.sh run
	cargo build --locked --workspace
	$(BIN)/muster up

build:
	@scripts/setup.sh build
	cargo build --locked --workspace

# A cluster of simulated machines. SLURM=22.05 picks another version.
demo:
	@scripts/setup.sh demo
	cargo build --locked --workspace
	@scripts/as-root.sh $(BIN)/muster-demo --slurm $(SLURM)

# Every test that needs nothing from outside the repository.
test:
	@scripts/setup.sh test
	cargo build --locked --workspace
	cargo test --locked --workspace --no-fail-fast $(AS_ROOT)

# Real machines' data, which is not in the repository: make test-corpus CORPUS=DIR
test-corpus: build
	$(if $(CORPUS),CORPUS='$(abspath $(CORPUS))') cargo test --locked --workspace --test corpus

test-all: test test-corpus

lint:
	@scripts/setup.sh lint
	cargo fmt --all --check
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	cargo clippy --locked --workspace --all-targets -- -D warnings
