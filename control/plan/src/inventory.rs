//! What is known of each machine, and what each head says of its Slurm.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    hardware::{Difference, Hardware},
    names::{NodeName, UserName},
    resources::Labels,
    slurm::HostPaths,
};

/// The checks whose failure means a GPU that jobs cannot use.
pub const GPU_CHECKS: [&str; 8] =
    ["xid", "gpu", "nvml", "ecc", "nvlink", "fabric", "driver", "device-files"];

pub type Inventory = BTreeMap<NodeName, Node>;

#[derive(Debug, Clone, Default)]
pub struct Node {
    /// False while it waits for an admin's approval.
    pub admitted: bool,
    pub address: Option<IpAddr>,
    pub labels: Labels,
    pub observed: Arc<Hardware>,
    /// What config is rendered from. `None` until the first fault-free probe.
    pub accepted: Option<Arc<Hardware>>,
    /// `observed` against `accepted`.
    pub drift: Vec<Difference>,
    /// `None` until its agent has opened a session.
    pub host: Option<Arc<Host>>,
    /// As last reported, also while it is offline.
    pub conditions: Vec<Condition>,
    pub boot_id: String,
    /// When an admin last ran `muster node resume`, and `muster node accept`.
    pub mended: crate::units::Timestamp,
    pub accepted_at: crate::units::Timestamp,
    /// The reason that an admin gave to `muster node drain`.
    pub drained_by_admin: Option<String>,
    /// `None` while it is not connected.
    pub progress: Option<Progress>,
    /// Set for a diskless node, also while it is offline.
    pub booted: Option<crate::boot::Booted>,
    /// How far it has come, while it boots or after it has failed to.
    pub boot_stage: Option<String>,
}

/// How the agent runs on its machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub managed: bool,
    pub systemd: bool,
    pub user: UserName,
    pub hostname: NodeName,
    pub paths: HostPaths,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub severity: Severity,
    pub check: String,
    pub message: String,
    pub reboot_mends: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warning,
    NotReady,
    Fault,
}

/// How far a connected node has come with its assignment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub generation: u64,
    /// The cluster that the node holds anything of.
    pub cluster_id: Option<String>,
    pub waiting_for: Vec<String>,
    pub config_error: Option<String>,
    /// Empty unless the agent manages its host.
    pub disks: Vec<crate::machine::Disk>,
    pub set_aside: Vec<crate::machine::SetAside>,
    /// Its agent erases a disk, where an older one only removes the signatures.
    pub can_erase: bool,
}

impl Node {
    /// What SKUs match against.
    pub fn hardware(&self) -> &Arc<Hardware> {
        self.accepted.as_ref().unwrap_or(&self.observed)
    }

    pub fn messages(&self, severity: Severity) -> impl Iterator<Item = &str> {
        let conditions = self.conditions.iter().filter(move |it| it.severity == severity);
        conditions.map(|condition| condition.message.as_str())
    }

    /// Why the node must take no new job.
    pub fn fault(&self) -> Option<String> {
        let reported = self.messages(Severity::Fault).next().map(str::to_owned);
        reported.or_else(|| self.drift.iter().find(|it| it.loss).map(Difference::to_string))
    }

    /// Whether it has acted on this cluster's orders up to `generation`.
    pub fn has_reached(&self, cluster_id: &str, generation: u64) -> bool {
        self.progress.as_ref().is_some_and(|progress| {
            progress.generation >= generation && progress.cluster_id.as_deref() == Some(cluster_id)
        })
    }
}

/// Slurm as a connected head last saw it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Report {
    /// The orders whose drains were in force before it was read.
    pub generation: u64,
    /// Slurm did not answer, so nodes and jobs are unknown.
    pub error: Option<String>,
    pub nodes: HashMap<NodeName, SlurmNode>,
    /// The jobs that hold nodes.
    pub jobs: Vec<Job>,
    /// The jobs that would not survive a host's leaving, though they may not run on it.
    pub needed: HashMap<NodeName, Vec<usize>>,
    /// The nodes that pending jobs ask for by name.
    pub awaited: HashSet<NodeName>,
    /// By partition.
    pub pending_jobs: HashMap<String, u32>,
    pub checks: Option<CheckResult>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SlurmNode {
    pub state: Arc<str>,
    pub reason: Arc<str>,
    pub drained: bool,
    pub up: bool,
    /// Indexes into [`Report::jobs`].
    pub jobs: Vec<usize>,
}

impl SlurmNode {
    /// By a person or by Slurm itself, so Muster will not resume it.
    pub fn is_drained_by_others(&self) -> bool {
        self.drained && !self.reason.is_empty() && !self.reason.starts_with("muster: ")
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub id: String,
    pub user: String,
    pub partition: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub round: u64,
    pub output: String,
    pub error: Option<String>,
}

impl Report {
    pub fn jobs_on(&self, node: &NodeName) -> impl Iterator<Item = &Job> {
        self.nodes.get(node).into_iter().flat_map(|node| &node.jobs).map(|&at| &self.jobs[at])
    }

    /// The jobs that must end before the node may leave its cluster.
    pub fn jobs_keeping(&self, node: &NodeName) -> impl Iterator<Item = &Job> {
        let held = self.nodes.get(node).map(|node| &node.jobs);
        let jobs: BTreeSet<_> = held.into_iter().chain(self.needed.get(node)).flatten().collect();
        jobs.into_iter().map(|&at| &self.jobs[at])
    }

    pub fn is_busy(&self, node: &NodeName) -> bool {
        self.jobs_on(node).next().is_some()
    }
}

/// Such as `job 7 (ada)` or `jobs 7 (ada), 9 (ada) and 12 more`.
pub fn name_jobs<'a>(jobs: impl Iterator<Item = &'a Job>) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let jobs: Vec<_> = jobs.collect();
    let named = jobs.iter().take(MOST_NAMED).map(|job| format!("{} ({})", job.id, job.user));
    let named = named.collect::<Vec<_>>().join(", ");
    match jobs.len() {
        0 => None,
        1 => Some(format!("job {named}")),
        2..=MOST_NAMED => Some(format!("jobs {named}")),
        count => Some(format!("jobs {named} and {} more", count - MOST_NAMED)),
    }
}
