//! The agent on every node: it measures, reports, and does what its assignment says.

pub mod links;
