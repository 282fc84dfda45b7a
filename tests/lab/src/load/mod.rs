//! The load generator: thousands of the agent's real sessions in one process, each with its own
//! key and connection. Only the hardware below them and Slurm above them are played.

pub mod many_users;
pub mod netboot;
pub mod postgres;
mod role;
pub mod samples;
mod server;
mod usage;

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use muster_agent::{
    links::{self, Desired},
    remote,
    session::{Identity, Refusal, Session},
};
use muster_proto::{
    credential::Credential,
    v1::{Health, Host, Job, Telemetry},
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{sync::watch, task::JoinSet};

pub use self::{
    server::{CLUSTER, Server},
    usage::Usage,
};
use crate::machines::Machine;

/// In the range set aside for benchmarks. Nothing is ever sent there.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const POLL: Duration = Duration::from_millis(25);

/// Dropping it ends every session.
pub struct Fleet {
    servers: Vec<String>,
    token: Credential,
    pub nodes: Vec<Node>,
    /// Of the machines that boot next, if they are to look for a TPM.
    pub root: Option<std::path::PathBuf>,
    sessions: JoinSet<Refusal>,
}

pub struct Node {
    pub name: String,
    connected: watch::Receiver<bool>,
    desired: watch::Receiver<Option<Arc<Desired>>>,
    starts: Arc<AtomicUsize>,
    samples: watch::Sender<Option<Arc<Telemetry>>>,
    jobs: watch::Sender<Vec<Job>>,
}

impl Node {
    pub fn is_connected(&self) -> bool {
        *self.connected.borrow()
    }

    pub fn desired(&self) -> Option<Arc<Desired>> {
        self.desired.borrow().clone()
    }

    pub fn cluster(&self) -> Option<String> {
        Some(self.desired()?.membership.as_ref()?.cluster.clone())
    }

    pub fn send_sample(&self, sample: Telemetry) {
        self.samples.send_replace(Some(Arc::new(sample)));
    }

    /// What it reports as running, if it is a head.
    pub fn set_jobs(&self, jobs: Vec<Job>) {
        self.jobs.send_replace(jobs);
    }

    /// How often its Slurm files changed, which is how often a real agent would start its daemons.
    pub fn daemon_starts(&self) -> usize {
        self.starts.load(Ordering::Relaxed)
    }
}

impl Fleet {
    pub fn new(servers: Vec<String>, token: &str) -> Result<Self> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        Ok(Self {
            servers,
            token: token.parse()?,
            nodes: Vec::new(),
            root: None,
            sessions: JoinSet::new(),
        })
    }

    /// Powers on `count` machines at once, named `prefix` and a number.
    pub fn boot(&mut self, machine: &Machine, prefix: &str, count: usize) -> Result<()> {
        let first = self.nodes.len();
        let prepared: Result<Vec<_>> = (first..first + count)
            .map(|number| self.prepare(machine, format!("{prefix}{number:05}"), number))
            .collect();
        for (node, life) in prepared? {
            self.nodes.push(node);
            self.sessions.spawn(life);
        }
        Ok(())
    }

    fn prepare(
        &self,
        machine: &Machine,
        name: String,
        number: usize,
    ) -> Result<(Node, impl Future<Output = Refusal> + use<>)> {
        let mut identity = Identity::in_memory()?;
        if let Some(root) = &self.root {
            identity = identity.with_tpm_of(root);
        }
        let (link, applier, remote) = links::connect();
        let node = Node {
            name: name.clone(),
            connected: link.connected.subscribe(),
            desired: applier.desired.clone(),
            starts: Arc::default(),
            samples: watch::Sender::default(),
            jobs: watch::Sender::default(),
        };
        let session = Session {
            servers: self.servers.clone(),
            token: Some(self.token.clone()),
            name: Some(name.clone()),
            address: Some(address(number)),
            host: host(&name),
            boot_id: format!("boot of {name}"),
            facts: watch::channel(Arc::new(machine.facts(&name))).1,
            health: watch::channel(Health::default()).1,
            samples: node.samples.subscribe(),
            report_clock: Box::new(drop),
            link,
        };
        let starts = node.starts.clone();
        let jobs = node.jobs.subscribe();
        let life = async move {
            tokio::select! {
                refusal = session.run(identity) => refusal,
                () = remote::answer_calls(remote::Places { managed: true, ..Default::default() }, remote) => unreachable!("the session holds its sender"),
                never = role::play(applier, &starts, jobs) => match never {},
            }
        };
        Ok((node, Box::pin(life)))
    }

    /// Fails at once if any session was refused.
    pub async fn wait_for_all(
        &mut self,
        what: &str,
        patience: Duration,
        is_done: impl Fn(&Node) -> bool,
    ) -> Result<()> {
        let deadline = Instant::now() + patience;
        loop {
            if let Some(refusal) = self.sessions.try_join_next() {
                bail!("a node gave up: {}", refusal?);
            }
            if self.nodes.iter().all(&is_done) {
                return Ok(());
            }
            if Instant::now() > deadline {
                let late = self.nodes.iter().filter(|node| !is_done(node)).count();
                bail!("after {patience:?}, {late} of {} nodes are not {what}", self.nodes.len());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

pub fn address(number: usize) -> IpAddr {
    Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number as u32).into()
}

/// As in the node image.
pub fn host(name: &str) -> Host {
    Host {
        managed: true,
        systemd: true,
        user: "root".into(),
        hostname: name.into(),
        config_dir: "/etc/slurm".into(),
        state_dir: "/var/lib/slurm".into(),
        run_dir: "/run/slurm".into(),
        log_dir: "/var/log/slurm".into(),
        munge_socket: "/run/munge/munge.socket.2".into(),
        spank_plugin: "/usr/lib/muster/libmuster_spank.so".into(),
    }
}
