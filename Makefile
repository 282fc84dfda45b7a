# Each target first installs what it needs and the machine lacks, and says so.

SLURM ?= 24.11
TARGET := $(or $(CARGO_TARGET_DIR),target)
BIN := $(TARGET)/debug
AS_ROOT := --config 'target."cfg(unix)".runner="$(CURDIR)/scripts/as-root.sh"'
# With --tests, the binaries that the tests start share one build of each dependency with them.
BUILD_FOR_TESTS := cargo build --locked --workspace --lib --bins --tests
JS_TOOLS := $(abspath $(TARGET))/js/node_modules
export SLURM

.PHONY: run build test test-boot test-reuse test-trusted test-oci test-distributions test-driver test-upgrade bench-images test-corpus test-all demo lint bench packages test-packages

# This machine as a one-node cluster.
run:
	@scripts/setup.sh run
	cargo build --locked -p muster -p muster-agent
	$(BIN)/muster up

build:
	@scripts/setup.sh build
	cargo build --locked --workspace

# A cluster of simulated machines. SLURM=22.05 picks another version.
demo:
	@scripts/setup.sh demo
	cargo build --locked --workspace
	@scripts/as-root.sh $(BIN)/muster-demo --slurm $(SLURM)

# The unit tests, and the end-to-end tests that boot no machine.
test:
	@scripts/setup.sh test
	$(BUILD_FOR_TESTS)
	cargo test --locked --workspace --no-fail-fast $(AS_ROOT) -- --skip upgrade::released

# Slurm, and the first release's server and agents, upgraded under a running job.
test-upgrade:
	@scripts/setup.sh test
	$(BUILD_FOR_TESTS)
	scripts/build-release.sh
	scripts/as-root.sh scripts/lab-repository.sh
	cargo test --locked --workspace --no-fail-fast --test guides --test slurm $(AS_ROOT) -- upgrade::released

# Real machines' data, which is not in the repository: make test-corpus CORPUS=DIR
test-corpus:
	@scripts/setup.sh corpus
	$(BUILD_FOR_TESTS)
	$(if $(CORPUS),CORPUS='$(abspath $(CORPUS))') cargo test --locked --workspace --test corpus $(AS_ROOT)

# Network boot, with QEMU machines and BMC emulators.
test-boot:
	@scripts/setup.sh boot
	$(BUILD_FOR_TESTS)
	cargo test --locked --workspace --test boot $(AS_ROOT) -- --skip cluster::reuse --skip trusted:: --skip images::oci --skip images::debian_driver

# Those machines through an image change, a release and a second cluster.
test-reuse:
	@scripts/setup.sh boot
	$(BUILD_FOR_TESTS)
	cargo test --locked --workspace --test boot $(AS_ROOT) -- cluster::reuse

# Machines with TPMs and Secure Boot on, behind DHCP relays, and others that pose as them.
test-trusted:
	@scripts/setup.sh boot
	$(BUILD_FOR_TESTS)
	cargo test --locked --workspace --test boot $(AS_ROOT) -- trusted::

# A machine runs a job from an image that was an OCI archive.
test-oci:
	@scripts/setup.sh boot
	$(BUILD_FOR_TESTS)
	cargo test --locked --workspace --test boot $(AS_ROOT) -- images::oci

# The agent against firewalld, NetworkManager, netplan and dnf.
test-distributions:
	@scripts/setup.sh test
	$(BUILD_FOR_TESTS)
	scripts/as-root.sh scripts/lab-site-tools.sh
	cargo test --locked --workspace --test distributions $(AS_ROOT) -- --ignored

# Debian's NVIDIA driver is compiled, signed, and loaded with Secure Boot on.
test-driver:
	@scripts/setup.sh boot
	$(BUILD_FOR_TESTS)
	cargo test --locked --workspace --test boot $(AS_ROOT) -- images::debian_driver

test-all: test test-upgrade test-corpus test-boot test-reuse test-trusted test-oci test-distributions test-driver test-packages

# The figures of docs/performance.md. BENCH="storm --nodes 2000" picks some.
bench:
	@scripts/setup.sh bench
	cargo build --locked --workspace --release --bins --example bench
	@scripts/as-root.sh $(TARGET)/release/examples/bench --ironic $(TARGET)/ironic $(BENCH)

# One image to many machines at once.
bench-images:
	@scripts/setup.sh boot
	cargo build --locked --workspace --release --bins --example image-serving
	@scripts/as-root.sh $(TARGET)/release/examples/image-serving

# A .deb and an .rpm for each binary, in target/packages.
packages:
	@scripts/setup.sh packages
	packaging/compile.sh
	rm -f $(TARGET)/packages/*.deb $(TARGET)/packages/*.rpm
	packaging/build.sh $(TARGET)/$$(rustc --print host-tuple)/release $(TARGET)/packages

# Installs them in a clean Debian, and runs a job there; and the RPMs on glibc 2.28.
test-packages: packages
	@scripts/as-root.sh packaging/prove.sh $(TARGET)/packages/*.deb
	@scripts/as-root.sh packaging/prove-rpms.sh $(TARGET)/packages/*.rpm

lint:
	@scripts/setup.sh lint
	cargo fmt --all --check
	git grep -lzE '^#!/bin/(ba)?sh' -- ':!*.rs' ':!*.md' | xargs -0 shellcheck
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test boot --test corpus -- -D warnings
	$(JS_TOOLS)/.bin/tsc --project control/server/src/console/assets
	NODE_PATH=$(JS_TOOLS) $(JS_TOOLS)/.bin/eslint --config scripts/eslint.config.cjs control/server/src/console/assets
