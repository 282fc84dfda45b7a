//! Names, hardware, resources and what is known of nodes. No I/O, clock, async or protobuf.

pub mod boot;
pub mod cluster_state;
pub mod conditions;
pub mod diagnostics;
pub mod evidence;
pub mod hardware;
pub mod identity;
pub mod intent;
pub mod inventory;
pub mod machine;
pub mod names;
pub mod reasons;
pub mod repair;
pub mod report;
pub mod resources;

pub mod slurm_keys;
pub mod slurm_settings;
pub mod slurm_version;
pub mod status;
pub mod telemetry;
pub mod time;
pub mod topology;
pub mod units;
pub mod usage;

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
    cluster_state::ClusterState,
    resources::Allocation,
    resources::DirectorySchema,
    resources::MemberRight,
    resources::InputType,
    resources::OutputKey,
    resources::Role
);
