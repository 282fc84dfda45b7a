#!/bin/bash
# Fetches Slurm's own NVML plugin for the lab, where the tests compare it with Muster's gres.conf.
# The package is only unpacked: installing it would bring NVIDIA's driver. Needs root.
set -euo pipefail

cache=${MUSTER_LAB_CACHE:-/var/cache/muster-lab}
mirror=${MUSTER_LAB_MIRROR:-http://deb.debian.org/debian}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fetch() {
    local plugin=$cache/slurm-$1.gpu_nvml.so dir=$work/$2
    # Slurm takes only a plugin of its own exact version.
    [[ $plugin -nt $cache/slurm-$1.packages ]] && return
    mkdir -p "$dir/lists/partial"
    cd "$dir"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 contrib" >sources.list
    local apt=(apt-get --quiet=2 -o APT::Sandbox::User=root -o Acquire::Check-Valid-Until=false)
    apt+=(-o Dir::Etc::SourceList="$dir/sources.list" -o Dir::Etc::SourceParts=-)
    apt+=(-o Dir::State::Lists="$dir/lists" -o Dir::Cache="$dir")
    "${apt[@]}" update
    "${apt[@]}" download slurm-wlm-nvml-plugin
    dpkg-deb --extract ./*.deb unpacked
    cp unpacked/usr/lib/*/slurm-wlm/gpu_nvml.so "$plugin"
}

fetch 22.05 bookworm
fetch 24.11 trixie
