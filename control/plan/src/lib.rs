//! Every choice that Muster makes, as pure functions: no I/O, clock, async or protobuf.

pub mod audit;
pub mod boot;
mod counted_text;
pub mod hardware;
pub mod intent;
pub mod inventory;
pub mod machine;
pub mod names;
pub mod planner;
pub mod report;
pub mod resources;
pub mod services;
pub mod slurm;
pub mod topology;
pub mod units;

/// Shows each variant by the name that it has in YAML and JSON.
macro_rules! displayed_as_written {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}
displayed_as_written!(
    inventory::Severity,
    planner::ClusterState,
    resources::Allocation,
    resources::InputType,
    resources::OutputKey,
    resources::Role
);
