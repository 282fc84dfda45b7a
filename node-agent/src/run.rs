//! `muster-agent run` and `stop`: joins the monitor, the session and the applier into one process.

mod lock;
mod used_token;

use std::{
    fs::{self, File},
    io::{self, Read},
    net::IpAddr,
    panic,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{Host, XidRule};
use muster_proto::{
    credential::{Credential, Kind},
    tls,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tracing::{Level, info, warn};
use tracing_subscriber::fmt::writer::MakeWriterExt;

use crate::{
    apply, diagnostics, distro, links,
    log_file::LogFile,
    monitor, probe, programs, remote, repair, roce,
    session::{Identity, Session},
    text,
};

const MAX_TOKEN_FILE_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The control plane, as HOST or HOST:PORT; with a standby, both, separated by a comma
    #[arg(long, value_name = "ADDR", env = "MUSTER_SERVER", required = true)]
    #[arg(value_delimiter = ',', value_parser = tls::with_port)]
    server: Vec<String>,
    /// A join token; not needed once enrolled
    #[arg(long, env = "MUSTER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the join token, which keeps it out of the process list
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Once enrolled, erase the join token from this file, such as the token's or the unit's settings
    #[arg(long, value_name = "FILE")]
    erase_token_from: Vec<PathBuf>,
    /// Holds the node's key, and without --manage-host Slurm's files too
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// The name to enrol under [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Where other nodes reach this one [default: its address on the route to the server]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Change this machine's host name, users, mounts, /etc and systemd units for its role
    #[arg(long)]
    manage_host: bool,
    /// Use the Slurm in DIR/sbin and DIR/bin, and with --manage-host give it systemd units
    #[arg(long, value_name = "DIR", value_parser = plain_absolute_path)]
    slurm_prefix: Option<PathBuf>,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "MUSTER_LOG_LEVEL", default_value = "info")]
    log_level: Level,
    #[command(flatten)]
    monitor: monitor::Options,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if self.manage_host {
            distro::ensure_known()?;
        }
        if let Some(prefix) = &self.slurm_prefix {
            programs::set_slurm_prefix(prefix.clone());
        }
        // A log on a full disk must not end the agent, as reporting the failed write would.
        let logs = tracing_subscriber::fmt().log_internal_errors(false).with_target(false);
        let logs = logs.with_max_level(self.log_level);
        let file = self.manage_host.then(|| Arc::new(LogFile::in_state_dir(&self.state_dir)));
        match file.clone() {
            Some(file) => {
                logs.with_writer(io::stderr.and(file.clone())).init();
                let usual = panic::take_hook();
                panic::set_hook(Box::new(move |why| {
                    file.note_end(why);
                    usual(why);
                }));
            }
            None => logs.with_writer(io::stderr).init(),
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            let mut terminate = signal(SignalKind::terminate())?;
            let mut interrupt = signal(SignalKind::interrupt())?;
            let stop = async {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                remote::wait_for_commands().await
            };
            tokio::select! {
                failure = self.serve() => return failure,
                () = stop => {}
            }
            info!("stopping; Slurm's daemons keep running");
            Ok(())
        });
        // A probe that hangs on sick hardware must not hold up the exit.
        runtime.shutdown_background();
        outcome.inspect_err(|why| file.iter().for_each(|file| file.note_end(why)))
    }

    async fn serve(mut self) -> Result<()> {
        let state_dir = path::absolute(&self.state_dir).context("cannot use --state-dir")?;
        let identity_dir = state_dir.join("identity");
        let token = self.token(identity_dir.exists())?;
        fs::create_dir_all(&state_dir)
            .with_context(|| format!("cannot make the state directory {}", state_dir.display()))?;
        let _lock = lock::take(&state_dir)?;
        let boot_id = probe::boot_id(&self.monitor.root);
        ensure!(!boot_id.is_empty(), "cannot read the boot id: is /proc mounted?");
        self.monitor.state_dir = Some(state_dir.clone());
        if self.manage_host {
            roce::start(self.monitor.root.clone(), self.monitor.probe_interval).await;
        }
        diagnostics::finish_interrupted_reset(&state_dir);
        let root = self.monitor.root.clone();
        let mut options =
            apply::Options { state_dir, manage_host: self.manage_host, gpu_settings: None };
        self.monitor.slurmd_spool =
            Some(Path::new(&apply::host(&options)?.state_dir).join("slurmd"));
        let monitor = monitor::start(self.monitor.clone()).await;
        let mut hands = repair::Hands::new(&self.monitor, monitor.clone());
        options.gpu_settings = Some(monitor.gpu_settings.clone());
        loop {
            let identity = Identity::load_or_create(identity_dir.clone())?.with_tpm_of(&root);
            let (session_link, applier_link, remote_link) = links::connect();
            let host = apply::host(&options)?;
            let places = remote::Places {
                root: root.clone(),
                state_dir: options.state_dir.clone(),
                slurm_logs: host.log_dir.clone().into(),
                slurm_state: Path::new(&host.state_dir).join("slurmctld"),
                inbox: apply::inbox(&options)?,
                managed: options.manage_host,
            };
            if let Some(token) = &token {
                let (given, to_erase) = (self.token_file.clone(), self.erase_token_from.clone());
                let connected = session_link.connected.subscribe();
                tokio::spawn(used_token::put_away(token.expose(), given, to_erase, connected));
            }
            let reboot_orders = session_link.reboot.subscribe();
            let assignments = session_link.desired.subscribe();
            let xid_rules = session_link.xid_rules.subscribe();
            let repairs = obey_repairs(&mut hands, &applier_link, &host, &places, &boot_id);
            let conditions = monitor.conditions.clone();
            let session = Session {
                servers: self.server.clone(),
                token: token.clone(),
                name: self.name.clone(),
                address: self.address,
                host,
                boot_id: boot_id.clone(),
                facts: monitor.facts.clone(),
                health: monitor.health.clone(),
                samples: monitor.samples.clone(),
                report_clock: Box::new(move |clock| conditions.set("clock", clock)),
                link: session_link,
            };
            tokio::select! {
                refusal = session.run(identity) => return Err(refusal.into()),
                renamed = apply_until_renamed(&options, applier_link, &monitor) => renamed?,
                () = remote::serve(places, remote_link) => {}
                () = obey_reboots(reboot_orders) => {}
                () = repairs, if options.manage_host => {}
                () = follow_policy(assignments, xid_rules, &monitor.policy) => {}
            }
        }
    }

    /// A careful admin deletes the token's file after the first start.
    fn token(&self, has_run_before: bool) -> Result<Option<Credential>> {
        let (text, source) = match (&self.token_file, &self.token) {
            (Some(file), _) if has_run_before && !file.exists() => return Ok(None),
            (Some(file), _) => (read_token_file(file)?, file.display().to_string()),
            (None, Some(token)) => (token.clone(), "--token or MUSTER_TOKEN".into()),
            (None, None) => return Ok(None),
        };
        if text.trim().is_empty() {
            return Ok(None);
        }
        let token: Credential = text.parse().with_context(|| format!("cannot use {source}"))?;
        ensure!(
            token.kind == Kind::JoinToken,
            "{source} holds an API key: a node needs a join token, from `muster token create`"
        );
        Ok(Some(token))
    }
}

/// A node that is removed and enrols again may get another name.
async fn apply_until_renamed(
    options: &apply::Options,
    link: links::ApplierLink,
    monitor: &monitor::Monitor,
) -> Result<()> {
    let mut names = link.name.clone();
    let name = names.wait_for(Option::is_some).await?.clone().unwrap_or_default();
    tokio::select! {
        ended = apply::run(options.clone(), name.clone(), link, monitor.health.clone()) => ended,
        _ = names.wait_for(|new| new.as_ref() != Some(&name)) => Ok(()),
    }
}

/// Apart from the applier, which may be busy for minutes and does nothing on a free node.
async fn follow_policy(
    mut assignments: watch::Receiver<Option<Arc<links::Desired>>>,
    mut xid_rules: watch::Receiver<Vec<XidRule>>,
    policy: &monitor::Policy,
) {
    loop {
        tokio::select! {
            Ok(()) = xid_rules.changed() => policy.set_rules(xid_rules.borrow_and_update().clone()),
            Ok(()) = assignments.changed() => {
                let desired = assignments.borrow_and_update().clone();
                if let Some(health) = desired.as_ref().and_then(|desired| desired.health.as_ref()) {
                    policy.set_times(health);
                }
            }
            else => return,
        }
    }
}

fn obey_repairs<'a>(
    hands: &'a mut repair::Hands,
    link: &links::ApplierLink,
    host: &Host,
    places: &remote::Places,
    boot_id: &'a str,
) -> impl Future<Output = ()> + use<'a> {
    let (mut names, orders) = (link.name.clone(), link.desired.clone());
    let mut places = diagnostics::Places {
        root: places.root.clone(),
        state_dir: places.state_dir.clone(),
        slurm_conf: Path::new(&host.config_dir).join("slurm.conf"),
        slurm_state: host.state_dir.clone().into(),
        node: String::new(),
    };
    async move {
        let name = names.wait_for(Option::is_some).await.ok().and_then(|name| name.clone());
        places.node = name.unwrap_or_default();
        hands.obey(orders, places, boot_id).await
    }
}

async fn obey_reboots(mut orders: watch::Receiver<()>) {
    while orders.changed().await.is_ok() {
        info!("rebooting, as the control plane orders");
        let reboot = tokio::task::spawn_blocking(|| programs::run(&["systemctl", "reboot"]));
        if let Ok(Err(error)) = reboot.await {
            warn!("{error:#}");
        }
    }
}

/// It goes into units, scripts and PAM's rules, which each have their own way to quote.
fn plain_absolute_path(text: &str) -> Result<PathBuf> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    ensure!(text.starts_with('/') && is_plain, "give an absolute path of letters, digits and ._-+");
    Ok(text.into())
}

fn read_token_file(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TOKEN_FILE_BYTES).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the token in {}", path.display()))?;
    Ok(text::decode(&bytes).into_owned())
}

#[derive(clap::Args)]
pub struct StopArgs {
    /// The directory that `run` was given
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// Say so if `run` was given it
    #[arg(long)]
    manage_host: bool,
}

impl StopArgs {
    pub fn run(self) -> Result<()> {
        let state_dir = self.state_dir.canonicalize().with_context(|| {
            format!("cannot find the state directory {}", self.state_dir.display())
        })?;
        let _lock = lock::take_over(&state_dir)?;
        apply::stop(&apply::Options {
            state_dir,
            manage_host: self.manage_host,
            gpu_settings: None,
        })
    }
}
