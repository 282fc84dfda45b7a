#!/bin/bash
# Installs what a make target needs and this Debian or Ubuntu machine lacks.
# Usage: setup.sh build|run|lint|demo|test|corpus|boot|bench|packages...
set -euo pipefail
scripts=$(dirname "$0")
target_dir=${CARGO_TARGET_DIR:-$scripts/../target}

packages_for() {
    case $1 in
    build) echo build-essential ;;
    run) echo munge slurmctld slurmd slurm-client ;;
    lint) echo shellcheck && { command -v npm >/dev/null || echo npm; } ;;
    demo) echo mmdebstrap debian-archive-keyring iproute2 util-linux ;;
    bench) echo "$(packages_for run) $(packages_for demo) python3-venv clustershell openssh-client swtpm-tools" ;;
    boot) echo "$(packages_for run) $(packages_for demo) squashfs-tools dnsmasq-base ipxe ipxe-qemu ovmf" \
        qemu-system-x86 busybox-static curl openssh-client ipmitool openipmi python3-venv \
        dpkg-dev gpg gpg-agent kmod swtpm skopeo umoci openssl zstd xz-utils ;;
    corpus) echo "$(packages_for run) iproute2 dnsmasq-base ipxe curl" ;;
    packages) echo "$(packages_for demo) dpkg-dev rpm python3-venv busybox-static" ;;
    test) echo "$(packages_for run) $(packages_for demo) $(sed 's/#.*//' "$scripts/test-packages.txt")" ;;
    *) echo "setup.sh: there is no target $1" >&2 && exit 2 ;;
    esac
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo --preserve-env=MUSTER_LAB_CACHE,MUSTER_LAB_MIRROR "$@"; fi
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

install_redfish_emulator() {
    echo "Installing sushy-tools, a Redfish emulator, from PyPI into /opt/sushy, as root" >&2
    as_root /usr/bin/python3 -m venv /opt/sushy
    as_root /opt/sushy/bin/pip install --quiet sushy-tools==2.2.0
    as_root ln -sf /opt/sushy/bin/sushy-emulator /usr/local/bin/
}

# Only its program: the package would start a registry that is open to the network.
install_registry() {
    echo "Unpacking Debian's docker-registry into /usr/local/bin, as root" >&2
    local work
    work=$(mktemp -d)
    (cd "$work" && apt-get download --quiet=2 docker-registry && dpkg-deb --extract ./*.deb files)
    as_root install "$work/files/usr/bin/docker-registry" /usr/local/bin/
    rm -rf "$work"
}

install_ironic() {
    local venv=$target_dir/ironic
    [[ -x $venv/bin/ironic ]] && return
    echo "Installing OpenStack Ironic, to compare with, from PyPI into $venv" >&2
    /usr/bin/python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet ironic==39.0.0
}

install_script_checkers() {
    [[ -x $target_dir/js/node_modules/.bin/eslint ]] && return
    echo "Installing TypeScript and ESLint, to check the console's script, from npm into $target_dir/js" >&2
    npm install --silent --ignore-scripts --prefix "$target_dir/js" typescript@5.9.3 eslint@9.39.1 @eslint/js@9.39.1
}

if ! command -v cargo >/dev/null; then
    echo "setup.sh: cargo is not on PATH: install Rust from https://rustup.rs" >&2
    exit 1
fi

wanted=$(for target in build "$@"; do packages_for "$target" || exit; done)
if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so install the equivalents yourself: ${wanted//$'\n'/ }" >&2
    exit 0
fi
missing=()
for package in $wanted; do
    is_installed "$package" || missing+=("$package")
done
if ((${#missing[@]})); then
    echo "Installing with apt-get, as root: ${missing[*]}" >&2
    # One broken third-party source must not stop an install from the others.
    as_root apt-get update --quiet=2 || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --yes \
        --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
fi

for target in "$@"; do
    case $target in
    lint) install_script_checkers ;;
    demo) as_root "$scripts/lab-root.sh" "${SLURM:-24.11}" ;;
    boot)
        as_root "$scripts/lab-loaders.sh"
        command -v docker-registry >/dev/null || install_registry
        command -v sushy-emulator >/dev/null || install_redfish_emulator
        ;;
    bench)
        as_root "$scripts/lab-root.sh" 24.11
        install_ironic
        ;;
    test)
        as_root "$scripts/lab-root.sh" 22.05 24.11
        as_root "$scripts/nvml-plugin.sh"
        command -v sushy-emulator >/dev/null || install_redfish_emulator
        ;;
    esac
done
