//! A visit carries out the drains and reads the nodes, and then reads the jobs. The two halves
//! run side by side, so that a new drain never waits for a long queue to be listed.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use muster_proto::v1::{CheckResult, NodeStates, SlurmReport};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{
    Client, HeadAssignment, HeadAssignments, drains, held_gpus::HeldGpus, jobs, loaded,
    reservations, undone_downs::UndoneDowns,
};
use crate::apply::{process::is_listening, publish};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE_WHEN_WATCHING: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Clients wait a minute for a slurmctld that is gone. The control plane should hear sooner.
const LONGEST_ABSENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct FirstHalf {
    assignment: Arc<HeadAssignment>,
    checks: Option<CheckResult>,
    nodes: Result<Vec<NodeStates>, String>,
    took: Duration,
    /// When something last happened that may make Slurm change.
    last_news: Instant,
}

pub async fn serve(
    mut assignments: HeadAssignments,
    mut checks: watch::Receiver<Option<CheckResult>>,
    mut loads: watch::Receiver<()>,
    changed_by_exec: &Notify,
    reports: watch::Sender<Option<SlurmReport>>,
) {
    let (half, halves) = watch::channel(None);
    let is_due = Notify::new();
    let keep_draining = async {
        let mut last_news = Instant::now();
        let mut downs = Mutex::default();
        loop {
            let assignment = assignments.borrow_and_update().clone();
            let checks_now = checks.borrow_and_update().clone();
            loads.mark_unchanged();
            let first = match assignment {
                Some(assignment) => {
                    Some(first_half(assignment, checks_now, last_news, &downs).await)
                }
                None => {
                    // What is logged meanwhile is another head's business, or another cluster's.
                    downs = Mutex::default();
                    None
                }
            };
            let has_failed = first.as_ref().is_some_and(|first| first.nodes.is_err());
            // A failure says nothing of a slurmctld that has just been started.
            if !(has_failed && loads.has_changed().unwrap_or(false)) {
                half.send_replace(first);
            }
            tokio::select! {
                Ok(()) = assignments.changed() => {}
                Ok(()) = checks.changed() => {}
                Ok(()) = loads.changed() => {}
                () = changed_by_exec.notified() => {}
                () = is_due.notified() => continue,
            }
            last_news = Instant::now();
        }
    };
    tokio::join!(keep_draining, keep_reporting(halves, &is_due, reports));
}

async fn first_half(
    assignment: Arc<HeadAssignment>,
    checks: Option<CheckResult>,
    last_news: Instant,
    downs: &Mutex<UndoneDowns>,
) -> FirstHalf {
    let began = Instant::now();
    let rows = ask(&assignment, || drains::carry_out(&assignment, downs)).await;
    let nodes = rows.map(|rows| rows.into_iter().map(|row| row.states).collect());
    FirstHalf { assignment, checks, nodes, took: began.elapsed(), last_news }
}

async fn keep_reporting(
    mut halves: watch::Receiver<Option<FirstHalf>>,
    is_due: &Notify,
    reports: watch::Sender<Option<SlurmReport>>,
) {
    let held = HeldGpus::default();
    loop {
        let first = halves.borrow_and_update().clone();
        let (report, pause) = match first {
            Some(first) => second_half(first, &held).await,
            None => (None, Duration::MAX),
        };
        publish(&reports, report);
        let ask_in_time = async {
            sleep(pause).await;
            is_due.notify_one();
            std::future::pending().await
        };
        tokio::select! {
            _ = halves.changed() => {}
            () = ask_in_time => {}
        }
    }
}

/// The report, and the pause until the next visit.
async fn second_half(first: FirstHalf, held: &HeldGpus) -> (Option<SlurmReport>, Duration) {
    let FirstHalf { assignment, checks, nodes, took, last_news } = first;
    let began = Instant::now();
    let seen = match nodes {
        Ok(nodes) => {
            let seen = ask(&assignment, || read_jobs(&assignment, &nodes, held)).await;
            seen.map(|seen| SlurmReport { nodes, ..seen })
        }
        Err(error) => Err(error),
    };
    let is_watching = assignment.orders.as_ref().is_some_and(|orders| orders.watch_closely);
    let longest = if is_watching { LONGEST_PAUSE_WHEN_WATCHING } else { LONGEST_PAUSE };
    // A controller that is slow to answer is asked less often.
    let polite = if seen.is_ok() { (took + began.elapsed()) * 4 } else { Duration::ZERO };
    let pause =
        (last_news.elapsed() / 8).clamp(SHORTEST_PAUSE, longest).max(polite.min(longest * 2));
    let seen = seen.unwrap_or_else(|error| SlurmReport { error, ..SlurmReport::default() });
    (Some(SlurmReport { generation: assignment.generation, checks, ..seen }), pause)
}

async fn read_jobs(
    assignment: &HeadAssignment,
    nodes: &[NodeStates],
    held: &HeldGpus,
) -> Result<SlurmReport> {
    let slurm = Client::operator(&assignment.role.slurm_conf);
    if assignment.orders.as_ref().is_some_and(|orders| orders.cancel_jobs) {
        for state in ["PENDING", "RUNNING", "SUSPENDED"] {
            slurm.ask("scancel", &["--quiet", "--state", state]).await?;
        }
    }
    if let Some(orders) = &assignment.orders {
        super::requeues::carry_out(&slurm, &orders.requeues).await;
    }
    if let Err(error) = loaded::Record::of(&assignment.role).note_partitions(&slurm).await {
        tracing::warn!("cannot note the partitions: {error:#}");
    }
    let found = reservations::read(&slurm).await?;
    let (reserved_for, reservation_error) = match &assignment.orders {
        Some(orders) => reservations::keep(&slurm, &orders.windows, &found.windows, nodes).await,
        None => Default::default(),
    };
    let mut jobs = jobs::read(&slurm).await?;
    if let Some(orders) = &assignment.orders {
        held.fill_in(&slurm, &orders.gpu_nodes, &mut jobs).await;
    }
    Ok(SlurmReport {
        reservations: found.of_people,
        reserved_for,
        reservation_error,
        ..jobs::report(jobs)
    })
}

/// A question that fails at once was probably cut short by a restart, and is asked once more.
async fn ask<T, F>(assignment: &HeadAssignment, question: impl Fn() -> F) -> Result<T, String>
where
    F: Future<Output = Result<T>>,
{
    let began = Instant::now();
    let answer = async {
        match question().await {
            Err(_) if began.elapsed() < LONGEST_ABSENCE => question().await,
            answer => answer,
        }
    };
    let absence = async {
        let mut last_seen = began;
        loop {
            sleep(LONGEST_ABSENCE / 10).await;
            // The other head may answer.
            if assignment.role.has_backup || is_listening(assignment.role.slurmctld_port) {
                last_seen = Instant::now();
            }
            ensure!(last_seen.elapsed() < LONGEST_ABSENCE, "slurmctld does not run");
        }
    };
    let answer = tokio::select! {
        answer = answer => answer,
        absent = absence => absent,
    };
    answer.map_err(|error| format!("{error:#}"))
}
