//! Network boot: dnsmasq points a machine at iPXE, and every choice after that is made over HTTP.

mod admission;
pub mod api;
mod dnsmasq;
pub mod http;
mod ledger;
mod node_initrd;
mod progress;
mod service;

pub use self::{
    dnsmasq::Dnsmasq,
    ledger::Boots,
    service::{run, stop_leftover},
};
