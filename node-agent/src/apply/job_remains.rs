//! Clears what a crashed slurmstepd left of a job that has ended: its processes, its /tmp and its
//! /dev/shm. Before Slurm 25.11 it can crash as it ends an ssh session that the job adopted.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind::{ConnectionRefused, NotFound},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::UnixStream,
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{head::Client, host::job_tmp, mounts::Mounts, role::Role};
use crate::spool;

/// Two looks fit well into the two minutes for which a requeued job waits. Slurm 24.11
/// cannot start it on a node that still has its folder.
const LOOK_EVERY: Duration = Duration::from_secs(15);
/// For what does not go, such as a process that hangs in the kernel.
const RETRY_AFTER: Duration = Duration::from_secs(300);
const DEADLINE: Duration = Duration::from_secs(20);
const SYSTEM_SLICE: &str = "/sys/fs/cgroup/system.slice";

/// The jobs that have remains but no step, each with when Slurm is next asked about it.
type Suspects = BTreeMap<u32, Instant>;

pub async fn serve(roles: watch::Receiver<Option<Arc<Role>>>) {
    let mut suspects = Suspects::new();
    loop {
        sleep(LOOK_EVERY).await;
        let role = roles.borrow().clone().filter(|role| role.managed && role.compute);
        match role {
            Some(role) => warn_of(look(&role, &mut suspects).await),
            None => suspects.clear(),
        }
    }
}

/// Slurm has until the next look to clear up by itself, so it is asked nothing while all is well.
async fn look(role: &Role, suspects: &mut Suspects) -> Result<()> {
    let node = role.node.clone();
    let remains = spawn_blocking(move || [busy_cgroups(&node), job_tmp::folders(&node)]);
    let [cgroups, folders] = remains.await?;
    let jobs = cgroups.iter().chain(&folders).map(|(job, _)| *job).collect();
    let stepless = without_steps(jobs, &role.slurmd_spool).await?;
    suspects.retain(|job, _| stepless.contains(job));
    let now = Instant::now();
    for job in stepless {
        let due = suspects.entry(job).or_insert(now + LOOK_EVERY);
        if now < *due || is_allocated(role, job).await? {
            continue;
        }
        *due = now + RETRY_AFTER;
        let [cgroups, folders] = [&cgroups, &folders].map(|all| {
            Vec::from_iter(all.iter().filter(|(of, _)| *of == job).map(|(_, path)| path.clone()))
        });
        spawn_blocking(move || {
            cgroups.iter().for_each(|cgroup| warn_of(kill_all_in(cgroup, job)));
            folders.iter().for_each(|folder| warn_of(remove_tmp(folder, job)));
        })
        .await?;
    }
    Ok(())
}

fn kill_all_in(cgroup: &Path, job: u32) -> Result<()> {
    tracing::warn!("job {job} has ended, and Slurm left processes of it: killing them");
    let killed = fs::write(cgroup.join("cgroup.kill"), "1");
    killed.with_context(|| format!("cannot empty {}", cgroup.display()))
}

fn remove_tmp(folder: &Path, job: u32) -> Result<()> {
    let is_shared = Mounts::read()?.is_remote(folder);
    ensure!(
        !is_shared,
        "{} is on a shared file system, and may be another node's",
        folder.display()
    );
    tracing::warn!("job {job} has ended, and Slurm left its /tmp: removing it");
    job_tmp::remove(folder)
}

fn warn_of(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("cannot clear what an ended job has left: {error:#}");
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

/// A job may hold a node with no step on it, as during its prolog. Asked about one job, slurmctld
/// does not send its whole queue.
async fn is_allocated(role: &Role, job: u32) -> Result<bool> {
    let slurm = Client::operator(&role.slurm_conf).within(DEADLINE);
    let arguments = ["--all", "--noheader", "--format=%A %N", &format!("--jobs={job}")];
    let listed = match slurm.ask("squeue", &arguments).await {
        Err(error) if format!("{error:#}").contains("Invalid job id") => return Ok(false),
        listed => listed?,
    };
    // The id of an array's last task lists the others too.
    let nodes = listed.lines().find_map(|line| line.strip_prefix(&format!("{job} ")));
    Ok(muster_hostlist::expand(nodes.unwrap_or_default().trim())?.contains(&role.node))
}
