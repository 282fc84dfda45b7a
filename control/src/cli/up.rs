//! This machine as a one-node cluster: a control plane in this process, and the real agent.

use std::{
    env,
    fs::File,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use muster_proto::v1::*;
use muster_server::{
    control::Control,
    drivers::program,
    operations::{Caller, Operation, perform},
    server::{self, Server},
    settings::Settings,
    state_dir::ADMIN_CONFIG,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::{Child, Command};

use super::format::{self, harmless};

const CLUSTER: &str = "local";
const POLL: Duration = Duration::from_millis(100);
/// After this long, say what the cluster waits for.
const PATIENCE: Duration = Duration::from_secs(10);
const SLURM_PROGRAMS: [&str; 4] = ["munged", "slurmctld", "slurmd", "sinfo"];
const SINFO: [&str; 2] = [
    "sinfo",
    "--Format=partition:11,nodelist:20,statecompact:7,cpus:6,memory:9,gres:28,features:70",
];

/// Run this machine as a one-node cluster, on free ports and without root, until Ctrl-C
#[derive(clap::Args)]
pub struct Args {
    /// Holds slurm.conf and all other state [default: ~/.local/state/muster]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

async fn ask<O: Operation>(control: &Arc<Control>, request: O) -> anyhow::Result<O::Reply> {
    Ok(perform(control, Caller::admin("up"), request).await?)
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let default = || Some(env::home_dir()?.join(".local/state/muster"));
        let dir =
            std::path::absolute(self.state_dir.or_else(default).context("give --state-dir")?)?;
        let program = program::find("muster-agent")
            .context("muster-agent is neither beside this program nor on PATH")?;
        let stop = server::stop_signal()?;
        std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let mut settings = Settings::parse_from(["serve", "--listen", "127.0.0.1:0"]);
        (settings.state_dir, settings.webhook, settings.git.git_url) =
            (dir.join("control"), None, None);
        settings.store.database = None;
        let mut server = Server::start(settings).await?;
        let control = server.control.clone();

        // A run that was killed leaves Slurm behind, holding its ports.
        stop_slurm(&program, &dir).await?;
        declare_cluster(&control).await?;
        let mut agent = start_agent(&control, &program, &dir).await?;
        let outcome = tokio::select! {
            () = stop => Ok(()),
            error = server.failure() => Err(error),
            Err(error) = greet(&control, &dir) => Err(error),
            _ = agent.wait() => Err(agent_failure(&dir)),
        };

        eprintln!("Stopping.");
        if let Some(id) = agent.id() {
            kill(Pid::from_raw(id as i32), Signal::SIGTERM)?;
            agent.wait().await?;
        }
        let stopped = stop_slurm(&program, &dir).await;
        server.stop().await;
        outcome.and(stopped)
    }
}

/// Below the range that the kernel lends to outgoing connections, so that it stays free.
fn free_port(but: u16) -> anyhow::Result<u16> {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).take(1000);
    ports.find(|port| *port != but && is_free(*port)).context("no port is free")
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_ok()
}

async fn declare_cluster(control: &Arc<Control>) -> anyhow::Result<()> {
    let ports = control.hub.read(|state| {
        let deployment = state.intent.deployments.iter().find(|(name, _)| ***name == *CLUSTER);
        Ok(deployment.map(|(_, it)| [it.profile.slurm.controller_port, it.profile.slurm.node_port]))
    });
    if let Some(ports) = ports.await? {
        let Some(port) = ports.into_iter().find(|port| !is_free(*port)) else { return Ok(()) };
        bail!("this cluster's port {port} is in use: free it, or use another --state-dir");
    }
    let controller_port = free_port(0)?;
    let node_port = free_port(controller_port)?;
    let content = format!(
        "kind: Profile\n\
         name: {CLUSTER}\n\
         head: {{ compute: true }}\n\
         pools: {{ main: {{ count: 1 }} }}\n\
         slurm: {{ controller_port: {controller_port}, node_port: {node_port} }}\n\
         ---\n\
         {{ kind: Cluster, name: {CLUSTER}, profile: {CLUSTER} }}\n"
    );
    let files = vec![TextFile { path: "muster up".to_owned(), content }];
    ask(control, ApplyRequest { files, ..Default::default() }).await.map(drop)
}

async fn start_agent(control: &Arc<Control>, program: &Path, dir: &Path) -> anyhow::Result<Child> {
    let token =
        ask(control, CreateTokenRequest { ttl_seconds: 600, uses: Some(1), ..Default::default() })
            .await?;
    let log = File::create(dir.join("agent.log"))?;
    let mut agent = Command::new(program);
    agent
        .args(["run", "--server", &token.server, "--address", "127.0.0.1", "--state-dir"])
        .arg(dir);
    agent.env("MUSTER_TOKEN", token.credential).stdout(log.try_clone()?).stderr(log);
    agent.kill_on_drop(true).spawn().with_context(|| format!("cannot run {}", program.display()))
}

fn agent_failure(dir: &Path) -> anyhow::Error {
    let log = std::fs::read_to_string(dir.join("agent.log")).unwrap_or_default();
    anyhow::anyhow!("the agent has ended: {}", log.lines().last().unwrap_or_default())
}

async fn stop_slurm(program: &Path, dir: &Path) -> anyhow::Result<()> {
    let mut stop = std::process::Command::new(program);
    stop.args(["stop", "--state-dir"]).arg(dir);
    let output = program::output(&mut stop, Duration::from_secs(600)).await?;
    ensure!(
        output.status.success(),
        "cannot stop Slurm: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// Waits for the cluster, and shows it.
async fn greet(control: &Arc<Control>, dir: &Path) -> anyhow::Result<()> {
    let (started, conf) = (Instant::now(), dir.join("slurm.conf"));
    let missing: Vec<_> =
        SLURM_PROGRAMS.into_iter().filter(|it| program::find(it).is_none()).collect();
    let mut said = Vec::new();
    loop {
        tokio::time::sleep(POLL).await;
        adopt_hardware(control).await?;
        let detail = ask(control, GetClusterRequest { name: CLUSTER.to_owned() }).await?;
        let cluster = detail.cluster.unwrap_or_default();
        if cluster.state_kind() == ClusterState::Ready {
            break;
        }
        if !missing.is_empty() && conf.exists() {
            eprintln!(
                "Wrote {}, but Slurm cannot start without {}.\nInstall it with: sudo apt-get install \
                 slurmctld slurmd slurm-client munge\nThe cluster then starts by itself.",
                conf.display(),
                missing.join(", ")
            );
            return Box::pin(wait_for_slurm(control, dir)).await;
        }
        ensure!(cluster.state_kind() != ClusterState::Failed, "{}", cluster.waiting_for.join("; "));
        let members = detail.members.into_iter().filter_map(|member| member.waiting_for);
        for wait in members.chain(cluster.waiting_for).filter(|_| started.elapsed() > PATIENCE) {
            if !said.contains(&wait) {
                eprintln!("Waiting: {}", harmless(&wait));
                said.push(wait);
            }
        }
    }
    let request = RunCommandRequest {
        name: CLUSTER.to_owned(),
        argv: SINFO.map(String::from).into(),
        ..RunCommandRequest::default()
    };
    let sinfo = ask(control, request).await?;
    ensure!(sinfo.exit_code == 0, "sinfo failed: {}", sinfo.stderr.trim());
    format::print(&sinfo.stdout.lines().map(str::trim_end).collect::<Vec<_>>().join("\n"))?;
    eprintln!(
        "\nSlurm is up. In another terminal:\n  export SLURM_CONF={} MUSTER_CONFIG={}\n  \
         srun hostname\n  muster node list\nCtrl-C stops it all.",
        conf.display(),
        dir.join("control").join(ADMIN_CONFIG).display()
    );
    Ok(())
}

async fn wait_for_slurm(control: &Arc<Control>, dir: &Path) -> anyhow::Result<()> {
    while SLURM_PROGRAMS.into_iter().any(|program| program::find(program).is_none()) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    greet(control, dir).await
}

/// A laptop or a virtual machine may be resized between runs, and there is no admin to ask.
async fn adopt_hardware(control: &Arc<Control>) -> anyhow::Result<()> {
    let details = ask(control, GetNodesRequest::default()).await?.nodes;
    for node in details
        .into_iter()
        .filter(|detail| !detail.drift.is_empty())
        .filter_map(|detail| detail.node)
    {
        // It is refused while a GPU is missing from NVML, which the wait then says.
        ask(control, AcceptNodesRequest { nodes: node.name, ..Default::default() }).await.ok();
    }
    Ok(())
}
