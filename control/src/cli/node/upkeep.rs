//! `muster node test` and `muster node history`.

use std::time::Duration;

use anyhow::{Result, bail};
use muster_proto::v1::{
    GetNodeHistoryRequest, ListTestsRequest, TestList, TestNodesRequest, TestResult,
};
use tokio::time::{Instant, sleep};

use super::{Hosts, folded};
use crate::{
    cli::{
        Exit,
        format::{Output, table},
    },
    client::{Link, Target, call},
};

const POLL: Duration = Duration::from_secs(1);
const TIMED_OUT: u8 = 4;

/// Test nodes once they are idle. Exits with 1 if a test fails, cannot run or has no verdict
#[derive(clap::Args)]
pub struct Test {
    #[command(flatten)]
    hosts: Hosts,
    /// dcgm, nccl, nccl_pair, ib_write_bw, cpu, memory, or a program's path on the nodes
    /// [default: the profile's health.tests, or dcgm and nccl]
    #[arg(long = "test", short, value_name = "TEST", value_delimiter = ',')]
    tests: Vec<String>,
    /// Show the newest results, and run nothing
    #[arg(long, conflicts_with_all = ["tests", "cancel", "no_wait"])]
    last: bool,
    /// Call off the tests that were asked for
    #[arg(long, conflicts_with = "tests")]
    cancel: bool,
    /// Return at once
    #[arg(long)]
    no_wait: bool,
    /// How long to wait. Exits with 4 then, and the tests go on
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

async fn list(link: &Link, request: ListTestsRequest) -> Result<TestList> {
    call!(link, node_upkeep_client::NodeUpkeepClient, list_tests, request)
}

impl Test {
    pub async fn run(self, target: &Target, link: &Link) -> Result<()> {
        let nodes = self.hosts.list();
        if self.last {
            let request = ListTestsRequest { nodes, since_unix_millis: 0 };
            return self.show(&list(link, request).await?.results);
        }
        let request = TestNodesRequest { nodes, tests: self.tests.clone(), cancel: self.cancel };
        let ordered = call!(link, node_upkeep_client::NodeUpkeepClient, test_nodes, request)?;
        ordered.notes.iter().for_each(|note| eprintln!("{note}"));
        if self.cancel || self.no_wait {
            return Ok(());
        }
        let request =
            ListTestsRequest { nodes: ordered.nodes, since_unix_millis: ordered.unix_millis };
        let (began, mut shown) = (Instant::now(), String::new());
        while began.elapsed() < self.timeout {
            sleep(POLL).await;
            // The server may restart meanwhile.
            let Ok(seen) = async { list(&target.connect().await?, request.clone()).await }.await
            else {
                continue;
            };
            let states = [("Testing", &seen.running), ("Not idle yet:", &seen.waiting)];
            let states = states.iter().filter(|(_, nodes)| !nodes.is_empty());
            let now =
                Vec::from_iter(states.map(|(what, nodes)| format!("{what} {nodes}"))).join(". ");
            if now.is_empty() {
                self.show(&seen.results)?;
                let is_good = |it: &TestResult| matches!(&*it.verdict, "passed" | "does_not_apply");
                if !seen.failed.is_empty() {
                    eprintln!(
                        "{} failed a test. `muster node history` has what followed.",
                        seen.failed
                    );
                }
                if seen.results.iter().any(|result| result.verdict == "inconclusive") {
                    eprintln!(
                        "A pair is bad, and it takes a third idle node to tell which of the two it is."
                    );
                }
                if seen.results.is_empty()
                    || !seen.failed.is_empty()
                    || !seen.results.iter().all(is_good)
                {
                    bail!(Exit(1));
                }
                return Ok(());
            }
            if now != shown {
                eprintln!("{now}");
                shown = now;
            }
        }
        eprintln!("The time is up, and the tests go on.");
        bail!(Exit(TIMED_OUT))
    }

    fn show(&self, results: &[TestResult]) -> Result<()> {
        self.output.print(&results, || {
            if results.is_empty() {
                return "No test has a result.".to_owned();
            }
            let rows = results.iter().map(|result| {
                let figures = result.figures.iter().map(|(name, value)| format!("{name}={value}"));
                let figures = Vec::from_iter(figures).join(" ");
                let verdict = result.verdict.replace('_', " ");
                (
                    result.node.clone(),
                    vec![result.test.clone(), verdict, figures, result.detail.clone()],
                )
            });
            table(&["NODES", "TEST", "RESULT", "FIGURES", "DETAIL"], folded(rows))
        })
    }
}

/// List faults, repairs and tests, with those that a node's GPUs had in other machines
#[derive(clap::Args)]
pub struct History {
    #[arg(value_name = "HOSTLIST", required_unless_present = "gpu")]
    nodes: Vec<String>,
    /// Only of this card, in whichever machine it was
    #[arg(long, value_name = "SERIAL")]
    gpu: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl History {
    pub async fn run(self, link: &Link) -> Result<()> {
        let request = GetNodeHistoryRequest {
            nodes: self.nodes.join(","),
            gpu: self.gpu.unwrap_or_default(),
        };
        let history = call!(link, node_upkeep_client::NodeUpkeepClient, get_node_history, request)?;
        self.output.print(&history.entries, || {
            if history.entries.is_empty() {
                return "No fault, repair or test is on record.".to_owned();
            }
            let rows = history.entries.iter().cloned().map(|entry| {
                let gpus = match &entry.gpus[..] {
                    [] => "-".to_owned(),
                    [one] => one.clone(),
                    many => format!("{} GPUs", many.len()),
                };
                vec![entry.at, entry.node, entry.kind.replace('_', " "), gpus, entry.text]
            });
            table(&["TIME", "NODE", "WHAT", "GPU", "DETAIL"], rows)
        })
    }
}
