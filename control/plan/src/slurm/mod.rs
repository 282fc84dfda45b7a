//! Slurm's config files, rendered from checked values only, so that nothing needs escaping.

mod conf;
mod definition;
mod explain;
mod gres;
mod layout;
mod memory;
mod nodes;
mod prolog;
mod settings;
mod standalone;
mod topology;
mod version;

pub use conf::{cgroup_conf, host_section, settings_for_nodes, slurm_conf};
pub use definition::{Definition, GpuLine, Vocabulary};
pub use explain::{Trace, explain};
pub(crate) use gres::describe_gpu;
pub use gres::{gres_conf, gres_lines, node_gres_conf};
pub use layout::*;
pub use memory::unify_memory;
pub use nodes::node_lines;
pub use prolog::{shared_task_prolog, task_prolog};
pub use settings::{check_partition_setting, check_setting};
pub use standalone::{Standalone, group_alike};
pub use topology::topology_conf;
pub use version::{InvalidVersion, SlurmVersion};
