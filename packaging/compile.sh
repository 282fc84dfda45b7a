#!/bin/bash
# Builds the packaged programs so that they start on glibc 2.28, whatever this machine has: zig
# compiles the C and links against that release's symbols. Arguments go to cargo.
set -euo pipefail
cd "$(dirname "$0")/.."

triple=$(rustc --print host-tuple)
tools=$(realpath -m "${CARGO_TARGET_DIR:-target}")/$triple/zig
versions=(cargo-zigbuild==0.24.1 ziglang==0.15.2)

if [[ $(cat "$tools/versions" 2>/dev/null) != "${versions[*]}" ]]; then
    echo "Installing ${versions[*]} from PyPI into $tools" >&2
    /usr/bin/python3 -m venv --clear "$tools"
    "$tools/bin/pip" install --quiet "${versions[@]}"
    echo "${versions[*]}" >"$tools/versions"
fi

PATH=$tools/bin:$PATH exec cargo zigbuild --locked --release --target "$triple.2.28" \
    -p muster -p muster-agent -p muster-spank "$@"
