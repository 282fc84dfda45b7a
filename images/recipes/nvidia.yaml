# The base image with NVIDIA's driver, NVML and persistence daemon, from Debian's non-free.
name: nvidia
suite: trixie
components: [main, contrib, non-free, non-free-firmware]
packages:
  - linux-headers-amd64
  - nvidia-kernel-dkms
  - nvidia-modprobe
  - nvidia-persistenced
  - nvidia-smi
  - libnvidia-ml1
  - libcuda1

# Boards with NVSwitches (HGX, DGX) also need the fabric manager, of exactly the driver's version.
# Debian has none. Name an apt source that has both, and list its packages above:
#
# sources:
#   - url: https://mirror.example.org/nvidia/debian13/x86_64
#     suite: ./
#     key: nvidia.asc

files:
  - path: /etc/modules-load.d/muster-nvidia.conf
    content: |
      nvidia
  # Unified memory has no device file until someone asks, and a confined job may not.
  - path: /etc/systemd/system/nvidia-persistenced.service.d/devices.conf
    content: |
      [Unit]
      Before=muster-agent.service
      [Service]
      ExecStartPre=-+/usr/bin/nvidia-modprobe --unified-memory --create-nvidia-device-file=0

script: |
  # A driver that did not compile must fail the build, not the nodes.
  find /usr/lib/modules -name 'nvidia*uvm.ko*' | grep -q .
  systemctl enable nvidia-persistenced.service
  if [ -e /usr/lib/systemd/system/nvidia-fabricmanager.service ]; then
    systemctl enable nvidia-fabricmanager.service
  fi
