//! `token`, `key` and `secret`.

use std::{collections::BTreeMap, fs::File, io, path::PathBuf, time::Duration};

use anyhow::Context;
use muster_proto::v1::*;
use muster_server::{client_config::Config, manifest::read_text};

use super::{
    cell,
    changes::say,
    format::{self, Output, table},
    pair,
};
use crate::client::{Target, call};

/// Join tokens, which admit nodes
#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token and print it. It cannot be shown again
    Create {
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
        ttl: Duration,
        /// How many nodes it admits [default: any number]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        uses: Option<u32>,
        /// Admit only nodes of these names
        #[arg(long, value_name = "HOSTLIST")]
        names: Option<String>,
        /// Admit only declared machines and nodes that have this label; may be repeated
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
        labels: Vec<(String, String)>,
        /// Keep its nodes for this project's clusters
        #[arg(long)]
        project: Option<String>,
    },
    /// Show the tokens, without their secrets
    List(Output),
    /// Make a token admit no more nodes. Those it has admitted stay
    Revoke { id: String },
}

impl TokenCommand {
    pub async fn run(self, target: &Target) -> anyhow::Result<()> {
        let link = target.connect().await?;
        match self {
            Self::Create { ttl, uses, names, labels, project } => {
                let is_list = |(_, value): &(_, String)| value.contains(',') && value.contains('=');
                anyhow::ensure!(!labels.iter().any(is_list), "--label takes one label: repeat it");
                let given = labels.len();
                let (ttl_seconds, labels) = (ttl.as_secs(), BTreeMap::from_iter(labels));
                anyhow::ensure!(labels.len() == given, "--label: a node has one value for a key");
                let request = CreateTokenRequest { ttl_seconds, uses, names, labels, project };
                format::print(
                    &call!(link, access_client::AccessClient, create_token, request)?.credential,
                )
            }
            Self::Revoke { id } => {
                call!(link, access_client::AccessClient, revoke_token, RevokeTokenRequest { id })
                    .map(say)
            }
            Self::List(output) => {
                let tokens =
                    call!(link, access_client::AccessClient, list_tokens, ListTokensRequest {})?
                        .tokens;
                let row = |it: Token| {
                    let used = it
                        .uses
                        .map_or(it.used.to_string(), |uses| format!("{} of {uses}", it.used));
                    let labels = it.labels.iter().map(|(key, value)| format!("{key}={value}"));
                    let project = it.project.map(|project| format!("project {project}"));
                    let bounds = Vec::from_iter(it.names.into_iter().chain(labels).chain(project));
                    vec![it.id, it.state, it.expires, used, it.created_by, bounds.join(", ")]
                };
                let header = ["ID", "STATE", "EXPIRES", "USED", "BY", "FOR"];
                output.print(&tokens, || table(&header, tokens.iter().cloned().map(row)))
            }
        }
    }
}

/// API keys, for admins, operators, viewers and projects' members
#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Make a key and print it. It cannot be shown again
    Create {
        /// Whose it is, for the audit log
        name: String,
        #[command(flatten)]
        holder: Holder,
        /// It stops working after this long, such as 90d [default: never]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        ttl: Option<Duration>,
        /// Write a file for --config, and print nothing
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Show the keys, without their secrets
    List(Output),
    /// Revoke a key. A cluster's key is replaced by a new one in its outputs
    Revoke {
        #[arg(value_name = "NAME|ID")]
        key: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Holder {
    /// For a member of this project, who makes and changes its clusters
    #[arg(long)]
    project: Option<String>,
    /// It reads the fleet, the clusters and the events, and changes nothing
    #[arg(long)]
    viewer: bool,
    /// As a viewer's, and it drains and resumes nodes and reads their logs
    #[arg(long)]
    operator: bool,
    /// It does everything, and is root on every node
    #[arg(long)]
    admin: bool,
}

impl KeyCommand {
    pub async fn run(self, target: &Target) -> anyhow::Result<()> {
        let link = target.connect().await?;
        match self {
            Self::Create {
                name,
                holder: Holder { project, viewer, operator, admin },
                ttl,
                out,
            } => {
                let project = project.unwrap_or_default();
                let ttl_seconds = ttl.map(|ttl| ttl.as_secs());
                let request =
                    CreateKeyRequest { name, project, admin, operator, viewer, ttl_seconds };
                let key = call!(link, access_client::AccessClient, create_key, request)?;
                let Some(path) = out else { return format::print(&key.credential) };
                let written = Config { server: key.server, api_key: key.credential }.write(&path);
                if written.is_err() {
                    call!(
                        link,
                        access_client::AccessClient,
                        revoke_key,
                        RevokeKeyRequest { key: key.id }
                    )?;
                }
                written
            }
            Self::Revoke { key } => {
                call!(link, access_client::AccessClient, revoke_key, RevokeKeyRequest { key })
                    .map(say)
            }
            Self::List(output) => {
                let keys =
                    call!(link, access_client::AccessClient, list_keys, ListKeysRequest {})?.keys;
                let row = |it: Key| {
                    let expires = if it.expired { "expired".to_owned() } else { cell(it.expires) };
                    vec![
                        it.name,
                        it.id,
                        it.role,
                        cell(it.project.or(it.cluster)),
                        it.created,
                        expires,
                    ]
                };
                let header = ["NAME", "ID", "ROLE", "OF", "CREATED", "EXPIRES"];
                output.print(&keys, || table(&header, keys.iter().cloned().map(row)))
            }
        }
    }
}

/// Stored secrets, which resources refer to by name
#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store a secret that is read from stdin. A last line end is dropped
    Set {
        name: String,
        /// Read it from this file
        #[arg(long, value_name = "FILE")]
        from_file: Option<PathBuf>,
        /// Read it from this environment variable
        #[arg(long, value_name = "VARIABLE", conflicts_with = "from_file")]
        from_env: Option<String>,
    },
    /// Show the secrets' names
    List(Output),
    /// Delete a secret that nothing uses
    Delete { name: String },
}

pub fn file_text(path: &std::path::Path) -> anyhow::Result<String> {
    let name = path.display().to_string();
    read_text(File::open(path).with_context(|| format!("cannot read {name}"))?, &name)
}

pub fn env_text(variable: &str) -> anyhow::Result<String> {
    std::env::var(variable).ok().with_context(|| format!("${variable} is not set to text"))
}

/// Editors and `echo` end a one-line value with a line end that is no part of it.
pub fn without_line_end(text: String) -> String {
    match text.lines().collect::<Vec<_>>()[..] {
        [only] => only.to_owned(),
        _ => text,
    }
}

impl SecretCommand {
    pub async fn run(self, target: &Target) -> anyhow::Result<()> {
        let link = target.connect().await?;
        match self {
            Self::Set { name, from_file, from_env } => {
                let text = match (from_file, from_env) {
                    (Some(path), _) => file_text(&path)?,
                    (_, Some(variable)) => env_text(&variable)?,
                    _ => read_text(io::stdin(), "stdin")?,
                };
                let request = SetSecretRequest { name, value: without_line_end(text) };
                call!(link, access_client::AccessClient, set_secret, request).map(say)
            }
            Self::Delete { name } => call!(
                link,
                access_client::AccessClient,
                delete_secret,
                DeleteSecretRequest { name }
            )
            .map(say),
            Self::List(output) => {
                let list =
                    call!(link, access_client::AccessClient, list_secrets, ListSecretsRequest {})?
                        .secrets;
                let row = |it: Secret| vec![it.name, it.changed, cell(it.cluster)];
                output.print(&list, || {
                    table(&["NAME", "CHANGED", "CLUSTER"], list.iter().cloned().map(row))
                })
            }
        }
    }
}
