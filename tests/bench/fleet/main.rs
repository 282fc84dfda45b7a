//! The benchmarks behind docs/performance.md. Each prints rows of a table: measure, result, target.

mod agent;
mod console;
mod exec;
mod failover;
mod fleet;
mod free;
mod healing;
mod health;
mod ironic;
mod lab;
mod planning;
mod report;
mod slurmctld;
mod telemetry;
mod tpm;
mod users;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

/// As in the server, with which the load generator shares the cores.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    /// Which to run [default: all]
    benchmarks: Vec<Benchmark>,
    /// The size of the fleet
    #[arg(long, default_value_t = 10_000)]
    nodes: usize,
    /// A Python environment with Ironic, to compare `storm` with
    #[arg(long, value_name = "DIR")]
    ironic: Option<PathBuf>,
    /// Keep the store in this empty PostgreSQL database
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// The agent's probe and its idle memory
    Agent,
    /// From an Xid to a drain, and what health checks cost an idle worker
    Health,
    /// `render` and `audit`
    Render,
    /// `muster free` at 1,000 nodes
    Free,
    /// The planner, from 1,000 nodes to 65,000
    Plan,
    /// A whole fleet enrols at once, and then idles
    Storm,
    /// What a TPM adds to an enrolment
    Tpm,
    /// A cluster fills, one more node joins, and the server restarts
    Cluster,
    /// What the samples of a fleet cost the server, and a scrape of them
    Telemetry,
    /// A small change to a cluster with 5,000 users and 40 revisions
    Change,
    /// Real agents and Slurm, from `cluster create` to `ready`
    Lab,
    /// `node exec` on 1,000 nodes, and beside clush on lab hosts
    Exec,
    /// From the death of the first of two heads to the next job
    Failover,
    /// From a dead GPU to its job running on a spare
    Healing,
    /// From adding 2,000 users, and then one more, to their first login
    Users,
    /// Every page of the web console
    Console,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so the figures mean little: use `make bench`.");
    }
    report::heading();
    let all = Benchmark::value_variants();
    for benchmark in if args.benchmarks.is_empty() { all } else { &args.benchmarks } {
        match benchmark {
            Benchmark::Agent => agent::run()?,
            Benchmark::Health => health::run()?,
            Benchmark::Render => planning::render(args.nodes)?,
            Benchmark::Free => free::run()?,
            Benchmark::Plan => planning::plan()?,
            Benchmark::Storm => fleet::storm(&args).await?,
            Benchmark::Tpm => tpm::enrolment().await?,
            Benchmark::Cluster => fleet::cluster(&args).await?,
            Benchmark::Telemetry => telemetry::run(args.nodes).await?,
            Benchmark::Change => fleet::change().await?,
            Benchmark::Lab => lab::run(),
            Benchmark::Exec => exec::run().await?,
            Benchmark::Failover => failover::run(),
            Benchmark::Healing => healing::run(),
            Benchmark::Users => users::run(),
            Benchmark::Console => console::pages(args.nodes).await?,
        }
    }
    Ok(())
}
