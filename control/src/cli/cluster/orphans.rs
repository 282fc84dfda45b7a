//! The commands for a cluster that is `orphaned` or `ahead`.

use std::io;

use anyhow::ensure;
use muster_proto::v1::*;

use crate::{
    cli::{
        changes::{end_dry_run, harmless_lines},
        format::Output,
    },
    client::{Link, call},
};

#[derive(clap::Args)]
struct Manner {
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Refuse unless this does just what the dry run that printed the token showed
    #[arg(long, value_name = "TOKEN")]
    preview_token: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

fn describe(decision: &Decision) -> String {
    harmless_lines(&format!("{}{}", decision.diff, decision.notes.join("\n")))
}

impl Manner {
    /// `send` takes whether it is a dry run, and a preview's token.
    async fn decide(
        self,
        question: String,
        send: impl AsyncFn(bool, String) -> anyhow::Result<Decision>,
    ) -> anyhow::Result<()> {
        let mut token = self.preview_token;
        let asks = !self.dry_run && !self.yes && token.is_none();
        if asks {
            let preview = send(true, String::new()).await?;
            eprint!("{}\n{question} [y/N] ", describe(&preview));
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            let is_yes = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
            ensure!(is_yes, "nothing is changed; --yes skips the question");
            token = Some(preview.preview_token);
        }
        let decision = send(self.dry_run, token.unwrap_or_default()).await?;
        self.output
            .print(&decision, || if asks { "Done.".to_owned() } else { describe(&decision) })?;
        if decision.dry_run {
            end_dry_run(&decision.preview_token);
        }
        Ok(())
    }
}

/// Take a cluster that is orphaned, or ahead of the store, back as it runs. It asks first
#[derive(clap::Args)]
pub struct Adopt {
    name: String,
    /// Go on without the nodes that have not enrolled, and give them up once they hold no job
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    manner: Manner,
}

impl Adopt {
    pub async fn run(self, link: &Link) -> anyhow::Result<()> {
        let Self { name, force, manner } = self;
        let send = async |dry_run, preview_token| {
            let request = AdoptClusterRequest { name: name.clone(), force, dry_run, preview_token };
            call!(link, clusters_client::ClustersClient, adopt_cluster, request)
        };
        manner.decide(format!("Adopt {name}?"), send).await
    }
}

/// End a cluster that is orphaned, or ahead of the store. Its nodes set its data aside. It asks first
#[derive(clap::Args)]
pub struct Release {
    name: String,
    /// End its jobs, queued ones too
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    manner: Manner,
}

impl Release {
    pub async fn run(self, link: &Link) -> anyhow::Result<()> {
        let Self { name, force, manner } = self;
        let send = async |dry_run, preview_token| {
            let request =
                ReleaseClusterRequest { name: name.clone(), force, dry_run, preview_token };
            call!(link, clusters_client::ClustersClient, release_cluster, request)
        };
        manner.decide(format!("Release {name}?"), send).await
    }
}
