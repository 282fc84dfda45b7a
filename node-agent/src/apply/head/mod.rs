//! The head's dealings with Slurm: drains, reports, checks and `exec`.

mod checks;
mod client;
mod drains;
mod exec;
mod report;
mod trial;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use muster_proto::v1::{CheckResult, HeadOrders, SlurmReport};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep},
};

use self::client::Client;
pub use self::trial::try_config;
use super::slurm_user;
use crate::links::Exec;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE_WHEN_WATCHING: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub struct Duty {
    /// slurmctld already runs this generation's config.
    pub generation: u64,
    pub orders: HeadOrders,
    pub slurm_conf: PathBuf,
    pub managed: bool,
    pub login_user: Option<String>,
    pub passed_checks: PathBuf,
}

type Duties = watch::Receiver<Option<Arc<Duty>>>;

pub async fn serve(
    duties: Duties,
    execs: mpsc::Receiver<Exec>,
    reports: watch::Sender<Option<SlurmReport>>,
) {
    let (result, results) = watch::channel(None);
    let changed = Arc::new(Notify::new());
    tokio::join!(
        checks::serve(duties.clone(), result),
        exec::serve(duties.clone(), execs, &changed),
        keep_reporting(duties, results, &changed, reports),
    );
}

async fn keep_reporting(
    mut duties: Duties,
    mut checks: watch::Receiver<Option<CheckResult>>,
    changed_by_exec: &Notify,
    reports: watch::Sender<Option<SlurmReport>>,
) {
    let mut last_news = Instant::now();
    loop {
        let duty = duties.borrow_and_update().clone();
        let mut pause = Duration::MAX;
        let mut report = None;
        if let Some(duty) = duty {
            let (began, checks) = (Instant::now(), checks.borrow_and_update().clone());
            let seen = visit(&duty).await.unwrap_or_else(|error| SlurmReport {
                error: format!("{error:#}"),
                ..SlurmReport::default()
            });
            // slurmctld was probably being restarted for the newer duty.
            if !seen.error.is_empty() && duties.has_changed().unwrap_or(false) {
                continue;
            }
            let is_watching = duty.orders.watch_closely;
            let longest = if is_watching { LONGEST_PAUSE_WHEN_WATCHING } else { LONGEST_PAUSE };
            // A controller that is slow to answer is asked less often.
            let polite = if seen.error.is_empty() { began.elapsed() * 4 } else { Duration::ZERO };
            pause = (last_news.elapsed() / 8)
                .clamp(SHORTEST_PAUSE, longest)
                .max(polite.min(longest * 2));
            report = Some(SlurmReport { generation: duty.generation, checks, ..seen });
        }
        super::publish(&reports, report);
        tokio::select! {
            Ok(()) = duties.changed() => last_news = Instant::now(),
            Ok(()) = checks.changed() => last_news = Instant::now(),
            () = changed_by_exec.notified() => last_news = Instant::now(),
            () = sleep(pause) => {}
        }
    }
}

/// Carries out the orders, and then reads the nodes and, after them, the jobs.
async fn visit(duty: &Duty) -> Result<SlurmReport> {
    let slurm = Client::operator(duty);
    let mut nodes = report::nodes(&slurm).await?;
    let updates = drains::updates(&duty.orders.drains, &nodes, &slurm_user(duty.managed)?)?;
    for update in &updates {
        // One node that Slurm will not change must not hide the others. The report shows it.
        if let Err(error) = slurm.ask("scontrol", update).await {
            tracing::warn!("{error:#}");
        }
    }
    if duty.orders.cancel_jobs {
        for state in ["PENDING", "RUNNING", "SUSPENDED"] {
            slurm.ask("scancel", &["--quiet", "--state", state]).await?;
        }
    }
    if !updates.is_empty() {
        nodes = report::nodes(&slurm).await?;
    }
    let nodes = nodes.into_iter().map(|row| row.states).collect();
    Ok(SlurmReport { nodes, ..report::jobs(&slurm).await? })
}
