//! Every choice that Muster makes, as pure functions: no I/O, clock, async or protobuf.

pub mod hardware;
pub mod names;
pub mod slurm;
pub mod units;
