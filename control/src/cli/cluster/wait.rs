//! `--wait`: says what changes, until the cluster gets there. It outlasts a control-plane restart.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use muster_proto::v1::{ClusterDetail, GetClusterRequest, clusters_client::ClustersClient};
use tonic::Code;

use crate::{
    cli::{format::harmless, node::folded},
    client::{Link, Target, reply},
};

const POLL: Duration = Duration::from_millis(200);
/// A member that is out for longer than this is not just restarting.
const DEGRADED_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Ready,
    Gone,
}

enum Seen {
    Cluster(Box<ClusterDetail>),
    Gone,
    Nothing(String),
}

async fn look(target: &Target, link: &mut Option<Link>, name: &str) -> anyhow::Result<Seen> {
    let connected = match link.take() {
        Some(link) => link,
        None => match target.connect().await {
            Ok(link) => link,
            Err(error) => return Ok(Seen::Nothing(format!("{error:#}"))),
        },
    };
    let mut client = ClustersClient::new(connected.clone()).max_decoding_message_size(usize::MAX);
    match client.get_cluster(GetClusterRequest { name: name.to_owned() }).await {
        Err(status) if status.code() == Code::NotFound => Ok(Seen::Gone),
        Err(status) if !matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => {
            Ok(Seen::Nothing(status.message().to_owned()))
        }
        answer => {
            *link = Some(connected);
            Ok(Seen::Cluster(Box::new(reply(answer)?)))
        }
    }
}

fn progress(name: &str, detail: &ClusterDetail) -> Vec<String> {
    let members = detail.members.iter().map(|member| {
        (member.name.clone(), vec![member.waiting_for.clone().unwrap_or_else(|| "up".to_owned())])
    });
    let members = folded(members).into_iter().map(|row| row.join(": "));
    let waits = detail.cluster.iter().flat_map(|cluster| &cluster.waiting_for);
    members.chain(waits.map(|wait| format!("{name}: {wait}"))).collect()
}

pub async fn until(
    target: &Target,
    name: &str,
    goal: Goal,
    timeout: Duration,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let (mut link, mut said, mut last_sound) = (None, HashSet::new(), started);
    loop {
        let mut notes = Vec::new();
        let (state, lines) = match look(target, &mut link, name).await? {
            Seen::Gone if goal == Goal::Gone => ("deleted".to_owned(), Vec::new()),
            Seen::Gone => bail!("there is no cluster {name}"),
            Seen::Nothing(why) => ("out of reach".to_owned(), vec![why]),
            Seen::Cluster(detail) => {
                let cluster = detail.cluster.clone().unwrap_or_default();
                notes = cluster.notes;
                (cluster.state, progress(name, &detail))
            }
        };
        let seconds = started.elapsed().as_secs_f32();
        for line in lines.iter().filter(|line| !said.contains(*line)) {
            eprintln!("{seconds:6.1}s  {}", harmless(line));
        }
        if state == if goal == Goal::Ready { "ready" } else { "deleted" } {
            eprintln!("{seconds:6.1}s  {name} is {state}");
            notes.iter().for_each(|note| eprintln!("note: {}", harmless(note)));
            return Ok(());
        }
        if state != "degraded" {
            last_sound = Instant::now();
        }
        let advice = format!("`muster cluster show {name}` says more");
        ensure!(state != "failed", "{name} has failed; {advice}");
        ensure!(!["ahead", "orphaned"].contains(&&*state), "{name} is {state}; {advice}");
        ensure!(last_sound.elapsed() < DEGRADED_PATIENCE, "{name} runs, but is degraded; {advice}");
        let waited = humantime::format_duration(timeout);
        ensure!(started.elapsed() < timeout, "{name} is still {state} after {waited}; {advice}");
        said = lines.into_iter().collect();
        tokio::time::sleep(POLL).await;
    }
}
