//! The agent on every node: it measures, reports, and does what its assignment says.

pub mod apply;
pub mod links;
pub mod run;
pub mod session;
