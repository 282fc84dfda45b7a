//! Every choice that Muster makes, as pure functions: no I/O, clock, async or protobuf.

pub mod audit;
pub mod boot;
pub mod hardware;
pub mod intent;
pub mod inventory;
pub mod machine;
pub mod names;
pub mod planner;
pub mod resources;
pub mod slurm;
pub mod topology;
pub mod units;
