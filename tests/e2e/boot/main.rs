//! Network boot with real dnsmasq, iPXE, GRUB, QEMU and BMC emulators. Each test has a network of its own.

mod admission;
mod cluster;
mod file_systems;
mod guide;
mod identity;
mod images;
mod in_jobs;
mod loaders;
mod network;
mod patience;
mod rdma;
mod relays;
mod retries;
mod site;
mod stand_in;
mod trusted;
