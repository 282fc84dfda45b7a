//! Network boot: dnsmasq points a machine at iPXE, and every choice after that is made over HTTP.

mod dnsmasq;
pub mod http;
mod node_initrd;

pub use dnsmasq::Dnsmasq;
