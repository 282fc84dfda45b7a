//! The profile's Slurm commands, run until they pass, once for each round.

use std::{fs, future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::CheckResult;
use prost::Message;
use tokio::{sync::watch, time::sleep};

use super::{Client, Duties, Duty};
use crate::apply::{files, publish};

const DEADLINE: Duration = Duration::from_secs(30);
const MOST_OUTPUT_BYTES: usize = 16 << 10;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub async fn serve(mut duties: Duties, results: watch::Sender<Option<CheckResult>>) {
    let round = |duty: &Option<Arc<Duty>>| duty.as_ref().map_or(0, |it| it.orders.check_round);
    loop {
        let duty = duties.borrow_and_update().clone();
        let current = round(&duty);
        publish(&results, None);
        let work = async {
            if let Some(duty) = duty.filter(|_| current > 0) {
                run_until_passed(&duty, &results).await;
            }
            pending().await
        };
        tokio::select! {
            () = work => {}
            next = duties.wait_for(|duty| round(duty) != current) => if next.is_err() {
                return;
            },
        }
    }
}

async fn run_until_passed(duty: &Duty, results: &watch::Sender<Option<CheckResult>>) {
    let round = duty.orders.check_round;
    // A restarted agent must not queue a job to prove again what is proved.
    let saved = fs::read(&duty.passed_checks).ok().and_then(|it| CheckResult::decode(&*it).ok());
    if let Some(passed) = saved.filter(|passed| passed.round == round) {
        return publish(results, Some(passed));
    }
    let mut retry = FIRST_RETRY;
    loop {
        let mut result = CheckResult { round, ..CheckResult::default() };
        let Err(error) = run_all(duty, &mut result.output).await else {
            let saved = files::replace(&duty.passed_checks, &result.encode_to_vec(), 0o600, None);
            if let Err(error) = saved {
                tracing::warn!("{error:#}");
            }
            return publish(results, Some(result));
        };
        publish(results, Some(CheckResult { error: format!("{error:#}"), ..result }));
        sleep(retry).await;
        retry = (retry * 2).min(LONGEST_RETRY);
    }
}

async fn run_all(duty: &Duty, output: &mut String) -> Result<()> {
    for check in &duty.orders.checks {
        let (program, args) = check.argv.split_first().context("a check has no command")?;
        let result = Client::member(duty)?.run(program, args, DEADLINE, MOST_OUTPUT_BYTES).await?;
        let line = check.argv.join(" ");
        *output += &format!("$ {line}\n{}", String::from_utf8_lossy(&result.stdout));
        let said = String::from_utf8_lossy(&result.stderr).trim().replace('\n', "; ");
        ensure!(result.error.is_empty(), "{line}: {}. {said}", result.error);
        ensure!(result.exit_code == 0, "{line} exited with {}: {said}", result.exit_code);
    }
    Ok(())
}
