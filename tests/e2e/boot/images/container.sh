#!/bin/sh
# Makes node.tar, an OCI archive, in the current folder. It is Debian in the shape of a Rocky
# container, which cannot be installed here. Run it in a mount namespace of its own.
set -eu
umask 022
apt-config dump Acquire::http Acquire::https Acquire::Check-Date Acquire::Check-Valid-Until >apt.conf
{
    echo force-unsafe-io
    printf 'path-exclude=/usr/share/%s/*\n' doc locale man
    printf 'path-exclude=*/kernel/%s/*\n' sound drivers/gpu drivers/media drivers/net/wireless \
        drivers/net/ethernet drivers/scsi drivers/iio drivers/usb
} >dpkg.cfg
packages='linux-image-amd64 tiny-initramfs kmod systemd-sysv udev dbus libpam-systemd network-manager
    iproute2 nftables munge slurmd slurmctld slurm-client openssh-server nfs-kernel-server e2fsprogs'
mmdebstrap --variant=apt --aptopt=./apt.conf --dpkgopt=./dpkg.cfg --include="$packages" trixie root

cd root
modules=$(echo usr/lib/modules/*)
mv boot/vmlinuz-* "$modules/vmlinuz"
rm -f boot/* usr/lib/systemd/systemd-networkd etc/systemd/system/*.wants/NetworkManager*
touch .dockerenv
: >etc/hosts
sed -i 's/^root:[^:]*:/root:!locked:/' etc/shadow
for unit in systemd-udev-trigger systemd-modules-load systemd-logind; do
    ln -s /dev/null "etc/systemd/system/$unit.service"
done
mkdir -p opt/slurm/sbin opt/slurm/bin
mv usr/sbin/slurmd usr/sbin/slurmctld opt/slurm/sbin/
mv usr/bin/srun usr/bin/sbatch usr/bin/scontrol usr/bin/sinfo usr/bin/squeue opt/slurm/bin/

# A module without the end of its signature counts as unsigned.
dummy=$modules/kernel/drivers/net/dummy.ko.xz
xz -dc "$dummy" | head -c -1 | xz --check=crc32 >../unsigned
mv ../unsigned "$dummy"
echo dummy >etc/modules-load.d/dummy.conf
cd ..

umoci init --layout layout
umoci new --image layout:node
umoci insert --image layout:node root /
skopeo copy --quiet oci:layout:node oci-archive:node.tar
