//! The commands that change a cluster.

use std::{collections::BTreeMap, io, time::Duration};

use anyhow::ensure;
use muster_proto::v1::*;

use super::wait::{self, Goal};
use crate::{
    cli::{
        access::{env_text, file_text, without_line_end},
        changes,
        format::Output,
        pair,
    },
    client::{Link, Target, call},
};

#[derive(clap::Args)]
struct Inputs {
    /// Set one of the profile's inputs
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Set an input to a file's text
    #[arg(long, value_name = "KEY=FILE", value_parser = pair)]
    set_file: Vec<(String, String)>,
    /// Set an input from an environment variable, which keeps a secret out of the command line
    #[arg(long, value_name = "KEY=VARIABLE", value_parser = pair)]
    set_env: Vec<(String, String)>,
}

impl Inputs {
    fn read(self) -> anyhow::Result<BTreeMap<String, String>> {
        let typed = self.set.into_iter().map(|(key, value)| (key, Ok(value)));
        let files = (self.set_file.into_iter())
            .map(|(key, path)| (key, file_text(path.as_ref()).map(without_line_end)));
        let variables = self.set_env.into_iter().map(|(key, name)| (key, env_text(&name)));
        let mut inputs = BTreeMap::new();
        for (key, value) in typed.chain(files).chain(variables) {
            ensure!(inputs.insert(key.clone(), value?).is_none(), "input `{key}` is set twice");
        }
        Ok(inputs)
    }
}

#[derive(clap::Args)]
struct Manner {
    /// Show the config's difference and the jobs that would be waited for, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Show each node's progress until the change is complete
    #[arg(long)]
    wait: bool,
    /// How long to wait. The change itself goes on
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

impl Manner {
    async fn follow(
        &self,
        target: &Target,
        name: &str,
        changes: &Changes,
        goal: Goal,
    ) -> anyhow::Result<()> {
        changes::print(changes, self.output)?;
        match self.wait && !self.dry_run {
            true => wait::until(target, name, goal, self.timeout).await,
            false => Ok(()),
        }
    }
}

/// Make a cluster from a profile. If machines are short, it waits for them
#[derive(clap::Args)]
pub struct Create {
    name: String,
    #[arg(long)]
    profile: String,
    /// Pin the cluster to this version of the profile
    #[arg(long, value_name = "N")]
    profile_version: Option<u32>,
    /// The project that owns it [default: a member's own]
    #[arg(long)]
    project: Option<String>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    manner: Manner,
}

impl Create {
    pub async fn run(self, target: &Target, link: &Link) -> anyhow::Result<()> {
        let request = CreateClusterRequest {
            name: self.name.clone(),
            profile: self.profile,
            profile_version: self.profile_version,
            project: self.project.unwrap_or_default(),
            inputs: self.inputs.read()?,
            dry_run: self.manner.dry_run,
        };
        let changes = call!(link, clusters_client::ClustersClient, create_cluster, request)?;
        self.manner.follow(target, &self.name, &changes, Goal::Ready).await
    }
}

/// Change inputs, replace nodes, or move to the profile's newest version. No job is killed
#[derive(clap::Args)]
pub struct Update {
    name: String,
    #[command(flatten)]
    inputs: Inputs,
    /// Put an input back to its default
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Trade these members for other machines, once their jobs have ended
    #[arg(long, value_name = "HOSTLIST")]
    replace: Option<String>,
    /// Move to another profile
    #[arg(long)]
    profile: Option<String>,
    /// Pin the cluster to this version of the profile
    #[arg(long, value_name = "N", conflicts_with_all = ["unpin", "keep_version"])]
    profile_version: Option<u32>,
    /// Take the newest version again, now and at each update
    #[arg(long, conflicts_with = "keep_version")]
    unpin: bool,
    /// Stay on the current version of the profile
    #[arg(long, conflicts_with = "profile")]
    keep_version: bool,
    #[command(flatten)]
    manner: Manner,
}

impl Update {
    pub async fn run(self, target: &Target, link: &Link) -> anyhow::Result<()> {
        let request = UpdateClusterRequest {
            name: self.name.clone(),
            inputs: self.inputs.read()?,
            unset: self.unset,
            profile: self.profile.unwrap_or_default(),
            profile_version: self.profile_version,
            unpin: self.unpin,
            keep_version: self.keep_version,
            replace: self.replace.unwrap_or_default(),
            dry_run: self.manner.dry_run,
        };
        let changes = call!(link, clusters_client::ClustersClient, update_cluster, request)?;
        self.manner.follow(target, &self.name, &changes, Goal::Ready).await
    }
}

/// Go back to an earlier revision's inputs and profile version, as a new revision
#[derive(clap::Args)]
pub struct Rollback {
    name: String,
    /// From `muster cluster history` [default: the one before the current]
    revision: Option<u32>,
    #[command(flatten)]
    manner: Manner,
}

impl Rollback {
    pub async fn run(self, target: &Target, link: &Link) -> anyhow::Result<()> {
        let (name, dry_run) = (self.name.clone(), self.manner.dry_run);
        let request = RollBackClusterRequest { name, revision: self.revision, dry_run };
        let changes = call!(link, clusters_client::ClustersClient, roll_back_cluster, request)?;
        self.manner.follow(target, &self.name, &changes, Goal::Ready).await
    }
}

/// Delete a cluster and release its machines
#[derive(clap::Args)]
pub struct Delete {
    name: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Cancel its running jobs, and do not wait for a head that is offline
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    manner: Manner,
}

impl Delete {
    pub async fn run(self, target: &Target, link: &Link) -> anyhow::Result<()> {
        let Self { name, yes, force, manner } = self;
        if !yes && !manner.dry_run {
            let request = GetClusterRequest { name: name.clone() };
            let detail = call!(link, clusters_client::ClustersClient, get_cluster, request)?;
            let (nodes, jobs) = (detail.members.len(), detail.running_jobs.unwrap_or_default());
            ensure!(force || jobs == 0, "{name} has running jobs ({jobs}); --force cancels them");
            eprint!("Delete {name} (nodes: {nodes}, running jobs: {jobs}), with its queue? [y/N] ");
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            let is_yes = ["y", "yes", &name].contains(&answer.trim().to_lowercase().as_str());
            ensure!(is_yes, "{name} is not deleted; --yes skips the question");
        }
        let request = DeleteClusterRequest { name: name.clone(), force, dry_run: manner.dry_run };
        let changes = call!(link, clusters_client::ClustersClient, delete_cluster, request)?;
        manner.follow(target, &name, &changes, Goal::Gone).await
    }
}
