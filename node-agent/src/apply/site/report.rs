//! Keeps the control plane informed of the disks, and wipes one when an admin asks.

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_proto::v1::{DiskState, ExecResult, Status};
use tokio::{
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::sleep,
};

use super::disks;
use crate::links::Exec;

/// Only while the node is in no cluster: looking would disturb jobs and wake sleeping disks.
const LOOK_EVERY: Duration = Duration::from_secs(30);

/// Passes every request that is not a wipe on to `others`.
pub async fn report_disks(
    managed: bool,
    status: watch::Sender<Status>,
    mut requests: mpsc::Receiver<Exec>,
    others: mpsc::Sender<Exec>,
) {
    let (wipes, wanted) = mpsc::channel(16);
    let sort = async {
        while let Some(exec) = requests.recv().await {
            let queue = if exec.0.wipe_disk.is_some() { &wipes } else { &others };
            queue.send(exec).await.ok();
        }
        std::future::pending::<()>().await
    };
    tokio::join!(sort, look_and_wipe(managed, status, wanted));
}

async fn look_and_wipe(
    managed: bool,
    status: watch::Sender<Status>,
    mut wipes: mpsc::Receiver<Exec>,
) {
    let mut changes = status.subscribe();
    // A disk may have been formatted once the node has joined a cluster, or stopped waiting.
    let phase = |status: &Status| (status.cluster_id.clone(), status.waiting_for.is_empty());
    loop {
        let seen_in = phase(&status.borrow());
        if managed {
            match blocking(disks::list).await {
                Ok(disks) => _ = status.send_if_modified(|it| replace(&mut it.disks, disks)),
                Err(error) => tracing::warn!("cannot list the disks: {error:#}"),
            }
        }
        let has_moved_on = async { changes.wait_for(|it| phase(it) != seen_in).await.is_ok() };
        tokio::select! {
            Some((request, reply)) = wipes.recv() => {
                let wiped = wipe(managed, request.wipe_disk.unwrap_or_default()).await;
                let error = wiped.err().map(|error| format!("{error:#}")).unwrap_or_default();
                reply.send(ExecResult { id: request.id, error, ..ExecResult::default() }).ok();
            }
            true = has_moved_on => {}
            () = sleep(LOOK_EVERY), if managed && seen_in.0.is_empty() => {}
        }
    }
}

async fn wipe(managed: bool, disk: DiskState) -> Result<()> {
    ensure!(managed, "its agent runs without --manage-host");
    blocking(move || disks::wipe(&disk)).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await?
}

fn replace(old: &mut Vec<DiskState>, new: Vec<DiskState>) -> bool {
    std::mem::replace(old, new) != *old
}
