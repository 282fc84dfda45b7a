//! The profile's Slurm commands, run until they pass, once for each round.

use std::{fs, future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{CheckResult, ExecResult, HeadOrders};
use prost::Message;
use tokio::{sync::watch, time::sleep};

use super::{
    Client, HeadAssignment, HeadAssignments,
    canary::{self, Outcome},
};

use crate::{
    apply::{publish, restore, role::Role},
    backoff::Backoff,
    files,
};

const DEADLINE: Duration = Duration::from_secs(30);
const MOST_OUTPUT_BYTES: usize = 16 << 10;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// A restored queue gives out job ids again. slurmd ends the old job of such an id when it registers,
/// and refuses a new one that started in the same second.
const REUSED_IDS_PAUSE: Duration = Duration::from_secs(2);

const TIME_LIMITS: [&str; 3] = ["SLURM_TIMELIMIT", "SALLOC_TIMELIMIT", "SBATCH_TIMELIMIT"];
const JOB_MINUTES: &str = "1";

pub async fn serve(mut assignments: HeadAssignments, results: watch::Sender<Option<CheckResult>>) {
    let round = |assignment: &Option<Arc<HeadAssignment>>| {
        assignment
            .as_ref()
            .and_then(|assignment| assignment.orders.as_ref())
            .map_or(0, |orders| orders.check_round)
    };
    loop {
        let assignment = assignments.borrow_and_update().clone();
        let current = round(&assignment);
        publish(&results, None);
        let work = async {
            if let Some(assignment) = assignment.filter(|_| current > 0)
                && let Some(orders) = &assignment.orders
            {
                run_until_decided(&assignment.role, orders, &results).await;
            }
            pending().await
        };
        tokio::select! {
            () = work => {}
            next = assignments.wait_for(|assignment| round(assignment) != current) => if next.is_err() {
                return;
            },
        }
    }
}

async fn run_until_decided(
    role: &Role,
    orders: &HeadOrders,
    results: &watch::Sender<Option<CheckResult>>,
) {
    let round = orders.check_round;
    // A restarted agent must not queue a job to prove again what is proved.
    let saved = fs::read(&role.passed_checks).ok().and_then(|it| CheckResult::decode(&*it).ok());
    if let Some(decided) = saved.filter(|decided| decided.round == round) {
        return publish(results, Some(decided));
    }
    // A round may begin before the restore.
    let mut has_paused = role.passed_checks.exists();
    let is_restored = || role.slurmctld_state.join(restore::DONE).exists();
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        if !has_paused && is_restored() {
            sleep(REUSED_IDS_PAUSE).await;
            has_paused = true;
        }
        let mut run = Run::default();
        let error = run.all(role, orders).await.err();
        if !has_paused && is_restored() {
            continue;
        }
        let is_decided = error.is_none() || run.has_failed_on_canary;
        let error = error.map(|error| format!("{error:#}")).unwrap_or_default();
        let result = CheckResult {
            round,
            output: run.output,
            error,
            retrying: !is_decided,
            skipped: run.has_skipped,
        };
        if is_decided {
            let saved = files::replace(&role.passed_checks, &result.encode_to_vec(), 0o600, None);
            if let Err(error) = saved {
                tracing::warn!("{error:#}");
            }
            return publish(results, Some(result));
        }
        publish(results, Some(result));
        sleep(backoff.next_wait()).await;
    }
}

#[derive(Default)]
struct Run {
    output: String,
    /// That is final. Slurm may have drained the canary for it, so a second try would pass it by.
    has_failed_on_canary: bool,
    has_skipped: bool,
}

impl Run {
    async fn all(&mut self, role: &Role, orders: &HeadOrders) -> Result<()> {
        for check in &orders.checks {
            let (program, args) = check.argv.split_first().context("a check has no command")?;
            let mut slurm = Client::member(role)?.with_variable("MUSTER_CHECK", "1");
            // A job without a limit would wait for the end of any maintenance, however far off.
            for variable in TIME_LIMITS.into_iter().filter(|_| !orders.windows.is_empty()) {
                slurm = slurm.with_variable(variable, JOB_MINUTES);
            }
            let line = check.argv.join(" ");
            self.output += &format!("$ {line}\n");
            let result = if orders.canary.is_empty()
                || !muster_proto::JOB_STARTERS.contains(&&**program)
            {
                run_one(&slurm, program, args).await?
            } else {
                match canary::run(&slurm, &orders.canary, program, args).await? {
                    Outcome::Ran(result) => {
                        self.has_failed_on_canary = result.exit_code != 0;
                        result
                    }
                    Outcome::Refused(result) => result,
                    Outcome::NotNow(words) => {
                        self.output += &format!("skipped, since no job can start now ({words})\n");
                        self.has_skipped = true;
                        continue;
                    }
                }
            };
            self.output += &String::from_utf8_lossy(&result.stdout);
            let said = String::from_utf8_lossy(&result.stderr).trim().replace('\n', "; ");
            ensure!(result.error.is_empty(), "{line}: {}. {said}", result.error);
            ensure!(result.exit_code == 0, "{line} exited with {}: {said}", result.exit_code);
        }
        Ok(())
    }
}

pub(super) async fn run_one(slurm: &Client, program: &str, args: &[String]) -> Result<ExecResult> {
    slurm.run(program, args, DEADLINE, MOST_OUTPUT_BYTES).await
}
