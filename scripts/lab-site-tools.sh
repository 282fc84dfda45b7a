#!/bin/bash
# Fetches Debian's builds of what RHEL and Ubuntu hosts run, for lab hosts with Slurm 24.11 to install.
# Needs root, and lab-root.sh 24.11.
set -euo pipefail

cache=${MUSTER_LAB_CACHE:-/var/cache/muster-lab}
root=$cache/slurm-24.11 tools=$cache/site-tools
packages=(network-manager firewalld netplan.io dnf rpm createrepo-c dbus)
[[ $tools/list -nt $root.packages && $(cat "$tools/list") == "${packages[*]}" ]] && exit

echo "Fetching ${packages[*]} into $tools" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists,archives}/partial "$work/none"
apt=(apt-get --quiet=2 --yes -o Acquire::Check-Valid-Until=false -o APT::Sandbox::User=root)
apt+=(-o "Dir::State::status=$root/var/lib/dpkg/status" -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work")
apt+=(-o "Dir::State::extended_states=$work/states" -o "Dir::Etc::sourcelist=$root/etc/apt/sources.list")
apt+=(-o "Dir::Etc::sourceparts=$work/none" -o "Dir::Etc::preferencesparts=$work/none")
apt+=(-o "Dir::Etc::trusted=$root/usr/share/keyrings/debian-archive-keyring.gpg")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"

rm -rf "$tools"
mkdir "$tools"
mv "$work"/archives/*.deb "$tools"
echo "${packages[*]}" >"$tools/list"
