#!/bin/bash
# In a root that holds nothing but glibc 2.28 and BusyBox, rpm must install, upgrade and remove the
# RPMs, and their programs must run. Needs root.
# Usage: prove-rpms.sh muster.rpm muster-agent.rpm
# GLIBC_2_28 names a folder with that release's libraries, such as a RHEL 8's /usr/lib64. Without it,
# micromamba fetches conda-forge's.
set -euo pipefail
here=$(dirname "$(realpath "$0")")

# Whatever it starts ends with its PID namespace, and reaches no network.
if (($$ != 1)); then
    work=$(mktemp -d)
    trap 'rm -rf --one-file-system "$work"' EXIT
    if [[ -z ${GLIBC_2_28:-} ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "prove-rpms.sh: install micromamba, or set GLIBC_2_28 to a folder with glibc 2.28's libraries" >&2
            exit 1
        fi
        micromamba create --quiet --yes --prefix "$work/conda" --channel conda-forge sysroot_linux-64=2.28
        export GLIBC_2_28=$work/conda/x86_64-conda-linux-gnu/sysroot/lib64
    fi
    unshare --mount --uts --net --pid --fork --kill-child "$0" "$work" "$@"
    exit
fi
work=$1 root=$1/root
shift
set -x

# As a package, so that rpm checks the RPMs' dependencies against these very libraries.
base=$work/base
mkdir -p "$base"/{lib64,bin}
libraries=(ld-linux-x86-64.so.2 lib{c,m}.so.6 libpthread.so.0 lib{rt,util}.so.1 lib{dl,resolv,nss_files}.so.2)
(cd "$GLIBC_2_28" && install "${libraries[@]}" "$base/lib64")
cp /bin/busybox "$base/bin"
for applet in sh cat grep sed sleep timeout; do ln -s busybox "$base/bin/$applet"; done
cat >"$work/base.spec" <<END
Name: base
Version: 2.28
Release: 1
Summary: glibc and a shell
License: none
AutoReq: no
Provides: rtld(GNU_HASH)
%description
%install
cp -a $base/. %{buildroot}
%files
/lib64
/bin
END
rpmbuild -bb --quiet --define "_topdir $work/rpm" --define '__os_install_post %{nil}' \
    --define '_build_id_links none' "$work/base.spec"

mkdir -p "$root"/{proc,sys,dev,tmp,etc,usr/bin,run/systemd/system}
cp -a /dev/{null,urandom} "$root/dev"
echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
# systemd cannot run here, so this notes what the scriptlets ask of it.
printf '#!/bin/sh\necho "$*" >>/asked\n' >"$root/usr/bin/systemctl"
chmod +x "$root/usr/bin/systemctl"
asked() { grep -v daemon-reload "$root/asked" | sort | paste -sd, && rm "$root/asked"; }
rpm() { command rpm --root "$root" --dbpath /var/lib/rpm "$@"; }
rpm --install "$work"/rpm/RPMS/*/base-*.rpm
rpm --install "$@"
restarts='--no-block try-restart muster-agent.service,--no-block try-restart muster.service'
[[ $(asked) == "$restarts" ]]
rpm --verify muster muster-agent
[[ $(stat -c %a "$root"/etc/{default/muster-agent,muster/server.toml} | paste -sd,) == 600,600 ]]

# NVML's answer when the driver was upgraded under it, which only a library that was loaded can give.
echo 'int nvmlInit_v2(void) { return 18; } const char *nvmlErrorString(int code) { return ""; }' |
    cc -shared -fPIC -nostdlib -x c - -o "$root/lib64/libnvidia-ml.so.1"
hostname node
ip link set lo up
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
cp "$here/prove-programs.sh" "$root/tmp"
chroot "$root" /bin/sh /tmp/prove-programs.sh

echo '# The site edits this.' >>"$root/etc/muster/server.toml"
rpm --reinstall "$@"
[[ $(asked) == "$restarts" ]]
grep -q 'site edits' "$root/etc/muster/server.toml"

rpm --erase muster muster-agent
[[ $(asked) == 'disable --now muster-agent.service,disable --now muster.service' ]]
[[ -z $(find "$root/usr" -name '*muster*') ]]
test -e "$root/var/lib/muster-agent/identity/key.pem"
set +x
echo "The RPMs install, run on glibc 2.28, upgrade and go."
