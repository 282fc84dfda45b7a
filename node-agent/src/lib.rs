//! The agent on every node: it measures, reports, and does what its assignment says.

pub mod apply;
mod backoff;
pub mod cli;
mod container;
pub mod diagnostics;
mod distro;
mod files;
mod health;
pub mod links;
mod log_file;
mod mail;
pub mod monitor;
mod nss;
mod nvml;
pub mod probe;
mod programs;
pub mod remote;
mod repair;
mod roce;
pub mod run;
mod selinux;
pub mod session;
mod spool;
mod text;
pub mod tpm;
