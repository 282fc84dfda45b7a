# Debian with a kernel, systemd, Slurm for every role, munge, sshd, time sync, NFS, LLDP and
# RDMA tools. Every recipe gets those; this one adds nothing.
name: base
suite: trixie
