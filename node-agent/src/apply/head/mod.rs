//! The head's dealings with Slurm: drains, reports, checks and `exec`, beside the applier's pass,
//! and what the pass asks of Slurm before it changes the config.

mod canary;
mod checks;
mod client;
pub mod drains;
mod exec;
mod failures;
mod guard;
mod held_gpus;
pub mod job_notes;
mod jobs;
pub mod loaded;
mod log_position;
pub mod nodes;
mod partitions;
mod requeues;
mod reservations;
mod table;
mod trial;
mod undone_downs;
mod visits;

use std::sync::Arc;

use muster_proto::v1::{HeadOrders, SlurmReport};
use tokio::sync::{Notify, mpsc, watch};

pub use self::{
    client::Client,
    guard::{guard, guard_again, jobs_in_the_way, redefines_a_node},
    trial::try_config,
};
use super::{publish, role::Role};
use crate::links::{Desired, Exec};
pub use crate::programs::block_on;

#[derive(Debug, PartialEq)]
pub struct HeadAssignment {
    role: Arc<Role>,
    /// That of the orders, or 0.
    generation: u64,
    /// `None` until the control plane has spoken of this cluster.
    orders: Option<HeadOrders>,
}

type HeadAssignments = watch::Receiver<Option<Arc<HeadAssignment>>>;

/// `loads` changes each time that slurmctld has loaded a config.
pub async fn serve(
    roles: watch::Receiver<Option<Arc<Role>>>,
    desired: watch::Receiver<Option<Arc<Desired>>>,
    connected: watch::Receiver<bool>,
    loads: watch::Receiver<()>,
    execs: mpsc::Receiver<Exec>,
    reports: watch::Sender<Option<SlurmReport>>,
) {
    let (assignment, assignments) = watch::channel(None);
    let (result, results) = watch::channel(None);
    let changed = Arc::new(Notify::new());
    tokio::join!(
        take_orders(roles, desired, connected, assignment),
        checks::serve(assignments.clone(), result),
        exec::serve(assignments.clone(), execs, &changed),
        visits::serve(assignments, results, loads, &changed, reports),
    );
}

/// Orders count at once, whatever becomes of the config that they came with. Those of one of two
/// heads end with its stream, since the other one is then given newer ones.
async fn take_orders(
    mut roles: watch::Receiver<Option<Arc<Role>>>,
    mut desired: watch::Receiver<Option<Arc<Desired>>>,
    mut connected: watch::Receiver<bool>,
    assignments: watch::Sender<Option<Arc<HeadAssignment>>>,
) {
    let mut is_of_this_stream = true;
    loop {
        let role = roles.borrow_and_update().clone().filter(|role| role.head || role.backup_head);
        let assignment = role.map(|role| {
            let heard = desired.borrow().clone().filter(|_| is_of_this_stream || !role.has_backup);
            HeadAssignment::new(role, heard.as_deref())
        });
        let assignment = assignment.filter(|it| it.role.head || it.orders.is_some());
        publish(&assignments, assignment.map(Arc::new));
        tokio::select! {
            biased;
            Ok(()) = connected.changed() => is_of_this_stream = false,
            Ok(()) = desired.changed() => is_of_this_stream = *connected.borrow(),
            Ok(()) = roles.changed() => {}
            else => return,
        }
    }
}

impl HeadAssignment {
    fn new(role: Arc<Role>, heard: Option<&Desired>) -> Self {
        let member = heard.and_then(|heard| heard.membership.as_ref());
        let member = member.filter(|member| member.cluster_id == role.cluster_id);
        let orders = member.and_then(|member| member.head_orders.clone());
        let generation = heard.filter(|_| orders.is_some()).map_or(0, |heard| heard.generation);
        Self { role, generation, orders }
    }
}
