//! Clears what a crashed slurmstepd left of a job that has ended: its processes, its /tmp and its
//! /dev/shm. Before Slurm 25.11 it can crash as it ends an ssh session that the job adopted.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind::{ConnectionRefused, NotFound},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{net::UnixStream, sync::watch, task::spawn_blocking, time::sleep};

use super::{head::Client, host::job_tmp, role::Role};
use crate::spool;

/// Two looks fit well into the two minutes for which a requeued job waits. It cannot start on a
/// node that still has its folder.
const LOOK_EVERY: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(20);
const SYSTEM_SLICE: &str = "/sys/fs/cgroup/system.slice";

pub async fn serve(roles: watch::Receiver<Option<Arc<Role>>>) {
    let mut suspects = BTreeSet::new();
    loop {
        sleep(LOOK_EVERY).await;
        let Some(role) = roles.borrow().clone().filter(|role| role.managed && role.compute) else {
            continue;
        };
        suspects = look(role, &suspects).await.unwrap_or_else(|error| {
            tracing::warn!("cannot clear what ended jobs have left: {error:#}");
            BTreeSet::new()
        });
    }
}

/// Returns the jobs that have no step. Slurm has until the next look to clear up by itself, so it
/// is asked nothing while all is well.
async fn look(role: Arc<Role>, suspects: &BTreeSet<u32>) -> Result<BTreeSet<u32>> {
    let node = role.node.clone();
    let remains = spawn_blocking(move || [busy_cgroups(&node), job_tmp::folders(&node)]);
    let [cgroups, folders] = remains.await?;
    let jobs = cgroups.iter().chain(&folders).map(|(job, _)| *job).collect();
    let stepless = without_steps(jobs, &role.slurmd_spool).await?;
    if stepless.is_disjoint(suspects) {
        return Ok(stepless);
    }
    let ended = &(&stepless & suspects) - &allocated(&role).await?;
    let clear = move || {
        for (job, cgroup) in cgroups.iter().filter(|(job, _)| ended.contains(job)) {
            tracing::warn!("job {job} has ended, and Slurm left processes of it: killing them");
            let killed = fs::write(cgroup.join("cgroup.kill"), "1");
            warn_of(killed.with_context(|| format!("cannot empty {}", cgroup.display())));
        }
        for (job, folder) in folders.iter().filter(|(job, _)| ended.contains(job)) {
            tracing::warn!("job {job} has ended, and Slurm left its /tmp: removing it");
            warn_of(job_tmp::remove(folder));
        }
    };
    spawn_blocking(clear).await?;
    Ok(&stepless - suspects)
}

/// One job's trouble holds up no other's clearing.
fn warn_of(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("{error:#}");
    }
}

/// Slurm adds the node's name if it was built to run several slurmds, as Debian's is.
fn busy_cgroups(node: &str) -> Vec<(u32, PathBuf)> {
    let scopes = ["slurmstepd.scope".to_owned(), format!("{node}_slurmstepd.scope")];
    let scopes = scopes.iter().flat_map(|scope| fs::read_dir(Path::new(SYSTEM_SLICE).join(scope)));
    let if_busy = |entry: fs::DirEntry| {
        let job = entry.file_name().to_str()?.strip_prefix("job_")?.parse().ok()?;
        let events = fs::read_to_string(entry.path().join("cgroup.events")).ok()?;
        events.contains("populated 1").then(|| (job, entry.path()))
    };
    scopes.flatten().flatten().filter_map(if_busy).collect()
}

async fn without_steps(mut jobs: BTreeSet<u32>, spool: &Path) -> Result<BTreeSet<u32>> {
    if jobs.is_empty() {
        return Ok(jobs);
    }
    for step in spool::steps(spool).context("cannot list the steps")? {
        if jobs.contains(&step.job) && may_listen(&step.socket).await {
            jobs.remove(&step.job);
        }
    }
    Ok(jobs)
}

/// A step that is too busy to answer is still there.
async fn may_listen(socket: &Path) -> bool {
    let failure = UnixStream::connect(socket).await.err();
    !failure.is_some_and(|error| matches!(error.kind(), ConnectionRefused | NotFound))
}

/// A job may hold a node with no step on it, as during its prolog.
async fn allocated(role: &Role) -> Result<BTreeSet<u32>> {
    let here = format!("--nodelist={}", role.node);
    let slurm = Client::operator(&role.slurm_conf).within(DEADLINE);
    let listed = slurm.ask("squeue", &["--all", "--noheader", "--format=%A", &here]).await?;
    let id = |word: &str| word.parse().with_context(|| format!("squeue lists the job {word:.40}"));
    listed.split_whitespace().map(id).collect()
}
