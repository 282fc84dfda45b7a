//! The agent on every node: it measures, reports, and does what its assignment says.

pub mod apply;
pub mod cli;
mod health;
pub mod links;
mod mail;
pub mod monitor;
mod nvml;
pub mod probe;
pub mod run;
pub mod session;
