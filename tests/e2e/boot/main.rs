//! Network boot with real dnsmasq, iPXE, QEMU and BMC emulators. Each test has a network of its own.

mod admission;
mod cluster;
mod file_systems;
mod guide;
mod identity;
mod images;
mod in_jobs;
mod network;
mod rdma;
mod retries;
mod site;
mod stand_in;
