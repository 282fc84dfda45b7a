//! Which jobs are on this node, from the socket that each step has in slurmd's spool. That takes
//! no epilog and no question to Slurm.

use std::{collections::HashSet, io, path::Path, sync::Arc, thread, time::Duration};

use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags, InitFlags, Inotify},
};
use tokio::sync::Notify;

use crate::spool::{self, job_of};

/// However many jobs end.
const SHORTEST_GAP: Duration = Duration::from_secs(1);

pub fn jobs_in(spool: &Path) -> io::Result<HashSet<u32>> {
    Ok(spool::steps(spool)?.iter().map(|step| step.job).collect())
}

#[derive(Default)]
pub struct JobEnds {
    deletions: Option<Arc<Inotify>>,
    ended: Arc<Notify>,
}

impl JobEnds {
    /// To be repeated, since the spool comes and goes with the node's cluster. Where it fails, the
    /// regular looks still find the same things.
    pub fn watch(&mut self, spool: &Path) {
        if self.deletions.is_none()
            && spool.is_dir()
            && let Ok(deletions) = Inotify::init(InitFlags::IN_CLOEXEC)
        {
            let deletions = self.deletions.insert(Arc::new(deletions)).clone();
            let (spool, ended) = (spool.to_owned(), self.ended.clone());
            thread::spawn(move || tell_of_ends(&deletions, &spool, &ended));
        }
        if let Some(deletions) = &self.deletions {
            deletions.add_watch(spool, AddWatchFlags::IN_DELETE).ok();
        }
    }

    pub async fn next(&self) {
        self.ended.notified().await;
    }
}

fn tell_of_ends(deletions: &Inotify, spool: &Path, ended: &Notify) {
    loop {
        let events = match deletions.read_events() {
            Ok(events) => events,
            Err(Errno::EINTR) => continue,
            Err(error) => return tracing::warn!("stopped watching for the ends of jobs: {error}"),
        };
        let mut jobs = events.iter().filter_map(|event| job_of(event.name.as_ref()?));
        if jobs_in(spool).is_ok_and(|left| jobs.any(|job| !left.contains(&job))) {
            ended.notify_one();
            thread::sleep(SHORTEST_GAP);
        }
    }
}
