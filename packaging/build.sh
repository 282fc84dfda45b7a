#!/bin/bash
# Makes a .deb and an .rpm of muster and of muster-agent, from the programs of compile.sh.
# Usage: build.sh BINARIES_DIR OUT_DIR
set -euo pipefail
umask 022

here=$(dirname "$(realpath "$0")")
binaries=$(realpath "${1:?the folder that holds muster, muster-agent and libmuster_spank.so}")
mkdir -p "${2:?the folder for the packages}"
out=$(realpath "$2")
version=$("$binaries/muster" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
declare -A settings=([muster]=/etc/muster/server.toml [muster-agent]=/etc/default/muster-agent)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for program in muster muster-agent libmuster_spank.so; do
    newest=$(readelf --wide --version-info "$binaries/$program" | grep -oE 'GLIBC_[0-9.]+' | sort -V | tail -1)
    if dpkg --compare-versions "${newest#GLIBC_}" gt 2.28; then
        echo "build.sh: $program needs $newest, and the packages promise 2.28: build it with compile.sh" >&2
        exit 1
    fi
done

install_manuals() {
    local program=$1 share=$2
    mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
    "$binaries/$program" man "$share/man/man1"
    gzip -9n "$share"/man/man1/*
    "$binaries/$program" completions bash >"$share/bash-completion/completions/$program"
    "$binaries/$program" completions zsh >"$share/zsh/vendor-completions/_$program"
    "$binaries/$program" completions fish >"$share/fish/vendor_completions.d/$program.fish"
}

stage() {
    local package=$1 root=$2
    install -Ds "$binaries/$package" "$root/usr/bin/$package"
    install -Dm644 "$here/$package/$package.service" -t "$root/lib/systemd/system"
    install -Dm644 "$here/../LICENSE" "$root/usr/share/doc/$package/copyright"
    install_manuals "$package" "$root/usr/share"
    case $package in
    muster)
        install -Dm644 "$here/prometheus/muster.rules.yml" -t "$root/usr/share/muster/prometheus"
        install -Dm644 "$here/grafana/muster-gpus.json" -t "$root/usr/share/muster/grafana"
        cp -r "$here"/../{README.md,docs,examples} "$root/usr/share/doc/muster"
        ;;
    muster-agent)
        install -Dsm644 "$binaries/libmuster_spank.so" -t "$root/usr/lib/muster"
        # For `muster free` and the like on a login node, which needs no server.
        install -Ds "$binaries/muster" -t "$root/usr/lib/muster"
        ;;
    esac
    install -Dm600 "$here/$package/settings" "$root${settings[$package]}"

    mkdir "$root/DEBIAN"
    for script in postinst prerm postrm; do
        sed "s/@PACKAGE@/$package/" "$here/$script" >"$root/DEBIAN/$script"
        chmod 755 "$root/DEBIAN/$script"
    done
}

make_deb() {
    local package=$1 root=$2 deb=$out/${1}_${version}_$architecture.deb
    echo "${settings[$package]}" >"$root/DEBIAN/conffiles"
    sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$architecture/" \
        -e "s/@SIZE@/$(du -sk "$root" | cut -f1)/" "$here/$package/control" >"$root/DEBIAN/control"
    dpkg-deb --root-owner-group -Zxz -z3 --build "$root" "$deb" >/dev/null
    echo "$deb"
}

# Moves what RHEL keeps elsewhere.
make_rpm() {
    local package=$1 root=$2
    mv "$root/DEBIAN" "$root.scripts"
    mkdir -p "$root/usr/lib" && mv "$root/lib/systemd" "$root/usr/lib" && rmdir "$root/lib"
    mv "$root"/usr/share/zsh/{vendor-completions,site-functions}
    # RHEL 8's rpm reads xz. The files are finished, so no script may touch them.
    rpmbuild -bb --quiet "$here/$package/$package.spec" --define "_topdir $work/rpm" \
        --define "_rpmdir $work/rpm" --define "muster_version $version" --define "staged $root" \
        --define '_binary_payload w3.xzdio' --define '_build_id_links none' \
        --define '__os_install_post %{nil}' --define 'debug_package %{nil}'
    mv "$work"/rpm/*/"$package-$version"-*.rpm "$out"
    echo "$out/$package-$version"-*.rpm
}

for package in muster-agent muster; do
    stage "$package" "$work/$package"
    make_deb "$package" "$work/$package"
    make_rpm "$package" "$work/$package"
done
