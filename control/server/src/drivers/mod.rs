//! What lies outside the server: BMCs, dnsmasq, boot loaders, image tools and other programs.

pub mod bmc;
pub mod boot_http;
mod boot_scripts;
pub mod dnsmasq;
pub mod images;
pub mod kept_logs;
pub mod loaders;
mod node_initrd;
pub mod program;
pub mod tarball;
