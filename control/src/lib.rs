//! The control plane and its command line.

pub mod api;
pub mod backup;
pub mod bmc;
pub mod boot;
pub mod ca;
pub mod cli;
pub mod client;
pub mod clock;
pub mod console;
pub mod doctor;
pub mod error;
pub mod executors;
pub mod facts;
pub mod files;
pub mod images;
pub mod login;
pub mod machines;
pub mod manifest;
pub mod metrics;
pub mod server;
pub mod settings_file;
pub mod state;
pub mod store;
pub mod vault;
