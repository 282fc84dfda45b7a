#!/bin/bash
# In a clean Debian of this machine's release, with no checkout, an ordinary user's `muster up`
# must run a job. Needs root.
# Usage: prove.sh muster.deb muster-agent.deb      or, after cargo install: prove.sh BIN_DIR/muster*
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root
options=(--quiet --variant=apt --dpkgopt=force-unsafe-io --aptopt='Acquire::Check-Valid-Until "false"')
options+=(--aptopt='APT::Install-Recommends "false"' '--include=munge,slurm-client,slurmctld,slurmd')
while read -r option; do
    options+=(--aptopt="$option")
done < <(apt-config dump | grep -iE '^Acquire::https?::[^ ]+ "[^"]' || true)
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
mmdebstrap "${options[@]}" "$suite" "$root" ${MUSTER_LAB_MIRROR:+"$MUSTER_LAB_MIRROR"}
mkdir "$root/given"
cp "$@" "$root/given"
printf '127.0.0.1 localhost\n127.0.0.2 clean\n' >"$root/etc/hosts"

cat >"$root/prove" <<'END'
set -eu
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
cd /
if ls /given/*.deb >/dev/null 2>&1; then
    dpkg --install /given/*.deb
    ls /usr/share/man/man1/muster-serve.1.gz /lib/systemd/system/muster*.service /usr/lib/muster/*.so
    bash -n /usr/share/bash-completion/completions/muster
    muster doctor
else
    install /given/* /usr/local/bin
fi
useradd --create-home newcomer
as_newcomer() { runuser -u newcomer -- env SLURM_CONF=/home/newcomer/up/slurm.conf "$@"; }
as_newcomer muster up --state-dir /home/newcomer/up >/printed &
timeout 120 sh -c 'until grep -q idle /printed; do sleep 1; done'
cat /printed
test "$(as_newcomer timeout 60 srun hostname)" = clean
echo "A job ran."
if [ -e /usr/lib/muster/libmuster_spank.so ]; then
    echo 'required /usr/lib/muster/libmuster_spank.so shared /home/newcomer/up/gres.conf' >/home/newcomer/up/plugstack.conf
    as_newcomer srun --help | grep -e --gpu_cmode
fi
END

# Whatever it starts ends with its PID namespace, and reaches no network.
# shellcheck disable=SC2016
unshare --mount --uts --net --pid --fork --kill-child sh -ec '
    hostname clean
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo
    mount -t proc proc "$1/proc"
    mount -t sysfs -o ro sysfs "$1/sys"
    exec chroot "$1" env -i bash /prove' sh "$root"
