#!/bin/bash
# Builds the programs of the first release from this repository's history, for the upgrade test.
set -euo pipefail
cd "$(dirname "$0")/.."
release=2fc97a2
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
programs=$target/debug/released
[[ -x $programs/muster && -x $programs/muster-agent ]] && exit

source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$release" | tar -x -C "$source"
echo "Building the release $release, to upgrade from" >&2
cargo build --locked --manifest-path "$source/Cargo.toml" --target-dir "$source/target" -p muster -p muster-agent
mkdir -p "$programs"
cp "$source"/target/debug/{muster,muster-agent} "$programs"
