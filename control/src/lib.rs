//! The control plane and its command line.

pub mod bmc;
pub mod boot;
pub mod images;
pub mod machines;
