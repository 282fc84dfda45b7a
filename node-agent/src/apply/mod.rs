//! Makes the machine what its assignment says, and keeps it so.
//!
//! A pass runs the idempotent `steps` in order. One is made for each new assignment, when a daemon
//! dies, and again and again while a step waits. On a head, `head` talks to Slurm beside that.

mod accounting;
mod applier;
mod cluster_record;
mod config;
mod containers;
mod daemon_limits;
mod daemons;
mod disks;
mod fence;
mod file_systems;
mod gpu_settings;
mod head;
mod host;
mod job_remains;
mod leave;
mod machine;
mod mail;
mod mounts;
mod named_programs;
mod network;
mod paths;
mod process;
mod record;
mod restore;
mod role;
mod saved;
mod secrets;
mod self_drain;
mod set_aside;
mod slurm;
mod slurm_prefix;
mod slurmctld;
mod spank;
mod steps;
mod storage;
mod upgrade;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use muster_proto::v1::{self, Health, Status, condition::Severity};
use nix::unistd::{User, geteuid};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

pub use self::{accounting::dump::dump_command, restore::Inbox, secrets::Secrets};
use self::{applier::Applier, paths::Paths, record::Record, role::Role};
use crate::{
    backoff::Backoff,
    links::{ApplierLink, Desired},
};

/// Each look is jitter for the node's jobs.
const WATCH_DAEMONS_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// After this long without the control plane, a node goes by its last assignment.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Options {
    pub state_dir: PathBuf,
    pub manage_host: bool,
    /// `None` where no monitor runs.
    pub gpu_settings: Option<crate::monitor::GpuSettingsGate>,
}

/// How the agent runs on this machine, and where Slurm's files go.
pub fn host(options: &Options) -> Result<v1::Host> {
    let paths = Paths::new(options)?;
    let text = |path: &PathBuf| path.to_string_lossy().into_owned();
    Ok(v1::Host {
        managed: options.manage_host,
        systemd: daemons::systemd_is_running(),
        user: own_account()?.name,
        hostname: host::short_name()?,
        config_dir: text(&paths.config),
        state_dir: text(&paths.state),
        run_dir: text(&paths.run),
        log_dir: text(&paths.log),
        munge_socket: text(&paths.munge_socket),
        spank_plugin: spank::plugin_that_orders_gpus()?.as_ref().map(text).unwrap_or_default(),
    })
}

/// Where a backup waits for the pass that puts it in place.
pub fn inbox(options: &Options) -> Result<Inbox> {
    Ok(Inbox::of(&Paths::new(options)?))
}

/// Stops the daemons that an agent started, until the control plane next gives it an assignment.
/// If that agent had no --manage-host, it also ends running jobs.
pub fn stop(options: &Options) -> Result<()> {
    let record = Record::load(&Paths::new(options)?.record_in_state_dir())?;
    let manage_host =
        if record.cluster_id.is_empty() { options.manage_host } else { record.managed };
    let options = Options { manage_host, ..options.clone() };
    Applier::open(&options, String::new())?.stop()
}

/// Runs until it is dropped, or the session's end of the link is. Slurm runs on after that.
pub async fn run(
    options: Options,
    node_name: String,
    link: ApplierLink,
    health: watch::Receiver<Health>,
) -> Result<()> {
    let ApplierLink { connected, desired, execs, erasures, disks, status, slurm, record, .. } =
        link;
    let applier = Applier::open(&options, node_name)?;
    status.send_replace(applier.status());
    let (role, roles) = watch::channel(applier.role().map(Arc::new));
    let loads = applier.slurmctld_loads();
    let conditions = options.gpu_settings.as_ref().map(|monitor| monitor.conditions());
    record.send_replace(applier.cluster_record());
    let catalog = set_aside::Catalog::new(&Paths::new(&options)?);
    tokio::select! {
        () = disks::report_disks(options.manage_host, catalog, status.subscribe(), disks, erasures) => Ok(()),
        result = follow(applier, desired.clone(), health.clone(), status, record, role) => result,
        () = head::serve(roles.clone(), desired, connected.clone(), loads, execs, slurm) => Ok(()),
        () = head::job_notes::serve(roles.clone(), link.job_notes) => Ok(()),
        () = file_systems::watch(roles.clone(), conditions.clone()) => Ok(()),
        () = job_remains::serve(roles.clone()) => Ok(()),
        () = self_drain::serve(roles, health, connected, conditions) => Ok(()),
    }
}

async fn follow(
    mut applier: Applier,
    mut desired: watch::Receiver<Option<Arc<Desired>>>,
    mut health: watch::Receiver<Health>,
    status: watch::Sender<Status>,
    record: watch::Sender<v1::ClusterRecord>,
    role: watch::Sender<Option<Arc<Role>>>,
) -> Result<()> {
    let _ = timeout(PATIENCE, desired.wait_for(Option::is_some)).await;
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        let wanted = desired.borrow_and_update().clone();
        let not_ready = reasons_not_ready(&health.borrow_and_update());
        let reasons = not_ready.clone();
        applier = tokio::task::spawn_blocking(move || {
            applier.apply(wanted, reasons);
            applier
        })
        .await?;
        publish(&status, applier.status());
        publish(&record, applier.cluster_record());
        publish(&role, applier.role().map(Arc::new));

        let retry_at = Instant::now() + backoff.next_wait();
        let mut watch_at = Instant::now() + WATCH_DAEMONS_EVERY;
        loop {
            tokio::select! {
                changed = desired.changed() => match changed {
                    Ok(()) => break backoff.reset(),
                    Err(_) => return Ok(()),
                },
                Ok(()) = health.changed() => {
                    if reasons_not_ready(&health.borrow()) != not_ready {
                        break backoff.reset();
                    }
                }
                () = sleep_until(retry_at), if applier.is_waiting() => break,
                () = sleep_until(watch_at) => {
                    if applier.has_lost_a_daemon() {
                        break backoff.reset();
                    }
                    applier.trust_config();
                    watch_at = Instant::now() + WATCH_DAEMONS_EVERY;
                }
            }
        }
    }
}

fn reasons_not_ready(health: &Health) -> Vec<String> {
    let conditions =
        health.conditions.iter().filter(|condition| condition.severity() == Severity::NotReady);
    conditions.map(|it| it.message.clone()).collect()
}

fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|old| {
        let is_new = *old != value;
        *old = value;
        is_new
    });
}

/// Who runs slurmctld, slurmdbd and MariaDB.
fn slurm_user(managed: bool) -> Result<String> {
    Ok(if managed { "slurm".to_owned() } else { own_account()?.name })
}

fn own_account() -> Result<User> {
    let uid = geteuid();
    User::from_uid(uid)?
        .ok_or_else(|| anyhow::anyhow!("uid {uid} has no account here, and Slurm needs a name"))
}
