//! How a control plane is set up.

pub mod console;
pub mod file;
pub mod git;
pub mod monitoring;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

pub use reqwest::Url;

use crate::{state_dir::DEFAULT_STATE_DIR, store::location::DatabaseArgs};

#[derive(Clone, clap::Parser)]
pub struct Settings {
    /// Holds the store, the key to its secrets and admin.toml
    #[arg(long, value_name = "DIR", env = "MUSTER_STATE_DIR", default_value = DEFAULT_STATE_DIR)]
    pub state_dir: PathBuf,
    /// Where agents and the CLI connect
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:7443")]
    pub listen: SocketAddr,
    /// The address to give to clients; with a standby, both, separated by a comma
    /// [default: --listen, or this host's name and its port]
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// Holds the programs that profiles may name as hooks [default: STATE_DIR/hooks]
    #[arg(long, value_name = "DIR")]
    pub hooks_dir: Option<PathBuf>,
    /// How long a node's certificate lasts. Agents renew theirs at 70%
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = certificate_life)]
    pub certificate_life: Duration,
    /// TPM makers' CAs, in PEM. A new node whose TPM none of them certified waits for approval
    #[arg(long, value_name = "FILE")]
    pub tpm_ca: Option<PathBuf>,
    /// Alerts are posted here as JSON
    #[arg(long, value_name = "URL", env = "MUSTER_WEBHOOK", hide_env_values = true)]
    pub webhook: Option<Url>,
    #[command(flatten)]
    pub store: DatabaseArgs,
    #[command(flatten)]
    pub monitoring: monitoring::Settings,
    #[command(flatten)]
    pub file: file::Flag,
    #[command(flatten, next_help_heading = "Web console")]
    pub console: console::Settings,
    #[command(flatten, next_help_heading = "Following a git branch")]
    pub git: git::Settings,
}

pub fn certificate_life(text: &str) -> anyhow::Result<Duration> {
    let life = humantime::parse_duration(text)?;
    anyhow::ensure!((5..=366 * 86_400).contains(&life.as_secs()), "give from 5s to 1year");
    Ok(life)
}

impl Settings {
    pub fn hooks_dir(&self) -> PathBuf {
        self.hooks_dir.clone().unwrap_or_else(|| self.state_dir.join("hooks"))
    }

    pub(crate) fn endpoint(&self, bound: SocketAddr) -> anyhow::Result<String> {
        Ok(match &self.advertise {
            Some(endpoint) => endpoint.clone(),
            None if bound.ip().is_unspecified() => {
                format!("{}:{}", nix::unistd::gethostname()?.to_string_lossy(), bound.port())
            }
            None => bound.to_string(),
        })
    }
}
