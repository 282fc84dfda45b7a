#!/bin/bash
# Unpacks Debian's signed shim and GRUB for the boot tests, once, as docs/bare-metal.md tells a site to.
# Usage: lab-loaders.sh      (needs root)
set -euo pipefail

loaders=${MUSTER_LAB_CACHE:-/var/cache/muster-lab}/loaders
[[ ! -e $loaders ]] || exit 0
echo "Unpacking Debian's signed shim and GRUB into $loaders" >&2
options=(--quiet --variant=extract '--include=shim-signed,grub-efi-amd64-signed')
options+=(--aptopt='Acquire::Check-Valid-Until "false"')
# Take the way to the mirror from this machine's apt.
while read -r option; do
    options+=(--aptopt="$option")
done < <(apt-config dump | grep -iE '^Acquire::https?::[^ ]+ "[^"]' || true)
mkdir -p "$(dirname "$loaders")"
rm -rf --one-file-system "$loaders.new"
mmdebstrap "${options[@]}" --format=directory trixie "$loaders.new" ${MUSTER_LAB_MIRROR:+"$MUSTER_LAB_MIRROR"}
mv "$loaders.new" "$loaders"
