//! The nodes' samples of the last hour, and their sums. They are in memory alone, and no sample
//! passes the state's writer: an executor tells this module where each node and job is.

mod hour;
mod jobs;
mod track;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
};

use muster_model::{
    hardware::Hardware,
    names::{Name, NodeName},
    telemetry::{GpuDay, GpuSums, JobGpuUse, Owner, Sample},
    units::{DAY_MILLIS, Timestamp},
};

pub use self::{
    hour::{Minute, Minutes},
    jobs::{Job, JobName},
    track::{Current, GpuNow},
};
use self::{jobs::Jobs, track::Track};

/// Where one admitted node stands.
pub struct Place {
    pub node: NodeName,
    pub is_connected: bool,
    /// The accepted hardware.
    pub hardware: Arc<Hardware>,
    pub owner: Option<Arc<Owner>>,
    /// Each with its places in [`Hardware::devices`].
    pub jobs: Vec<(Arc<JobName>, Arc<[u16]>)>,
    /// Its head is silent, so the jobs are unknown.
    pub is_unreported: bool,
}

type SharedTrack = Arc<Mutex<Track>>;

/// No lock is held for more than one node's work, or for a walk over a map.
#[derive(Default)]
pub struct Telemetry {
    tracks: Mutex<BTreeMap<NodeName, SharedTrack>>,
    jobs: Mutex<Jobs>,
    unstored: Mutex<BTreeMap<(Timestamp, Arc<Owner>), GpuSums>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Telemetry {
    fn track(&self, node: &NodeName) -> SharedTrack {
        lock(&self.tracks).entry(node.clone()).or_default().clone()
    }

    fn tracks_of(&self, nodes: Option<&[NodeName]>) -> Vec<(NodeName, SharedTrack)> {
        let tracks = lock(&self.tracks);
        let owned = |(node, track): (&NodeName, &SharedTrack)| (node.clone(), track.clone());
        match nodes {
            Some(nodes) => {
                nodes.iter().filter_map(|it| tracks.get_key_value(it)).map(owned).collect()
            }
            None => tracks.iter().map(owned).collect(),
        }
    }

    pub fn hear(&self, node: &NodeName, sample: Sample, now: Timestamp) {
        let day = Timestamp(sample.at.0 / DAY_MILLIS * DAY_MILLIS);
        if !sample.is_fresh(now) {
            return;
        }
        let added = lock(&self.track(node)).add(sample);
        if let Some((owner, sums)) = added {
            *lock(&self.unstored).entry((day, owner)).or_default() += sums;
        }
    }

    /// Takes all admitted nodes, in the order of their names. Any other is no longer shown.
    pub fn place(&self, places: Vec<Place>, now: Timestamp) {
        for (node, track) in self.tracks_of(None) {
            let is_placed = places.binary_search_by(|place| place.node.cmp(&node)).is_ok();
            // It may have been admitted since the places were read.
            if !is_placed && !lock(&track).unplace(now) {
                lock(&self.tracks).remove(&node);
            }
        }
        let mut jobs = lock(&self.jobs);
        for place in places {
            let held =
                place.jobs.iter().map(|(name, held)| (jobs.running(name, now), held.clone()));
            let held = held.collect();
            lock(&self.track(&place.node)).place(place, held, now);
        }
        jobs.forget_ended(now);
    }

    /// Of those of these nodes, or of all, that are connected and have a fresh sample.
    pub fn current(&self, nodes: Option<&[NodeName]>, now: Timestamp) -> Vec<Current> {
        let tracks = self.tracks_of(nodes).into_iter();
        tracks.filter_map(|(node, track)| lock(&track).current(node, now)).collect()
    }

    /// With `cluster`, only what nodes did in that cluster.
    pub fn last_hour(&self, nodes: &[NodeName], cluster: Option<&Name>, now: Timestamp) -> Minutes {
        let mut minutes = Minutes::until(now);
        for (_, track) in self.tracks_of(Some(nodes)) {
            lock(&track).add_hour_to(&mut minutes, cluster);
        }
        minutes
    }

    /// By cluster and job id, at most `most` for each cluster. They count as written.
    pub fn take_due_notes(&self, most: usize) -> HashMap<Name, Vec<(String, JobGpuUse)>> {
        lock(&self.jobs).take_due_notes(most)
    }

    pub fn unstored_days(&self) -> Vec<GpuDay> {
        lock(&self.unstored).iter().map(day).collect()
    }

    pub fn take_unstored_days(&self) -> Vec<GpuDay> {
        std::mem::take(&mut *lock(&self.unstored)).iter().map(day).collect()
    }

    /// For days that the store did not take.
    pub fn put_back(&self, days: Vec<GpuDay>) {
        let mut unstored = lock(&self.unstored);
        for GpuDay { day, owner, sums } in days {
            *unstored.entry((day, Arc::new(owner))).or_default() += sums;
        }
    }
}

fn day(((day, owner), sums): (&(Timestamp, Arc<Owner>), &GpuSums)) -> GpuDay {
    GpuDay { day: *day, owner: Owner::clone(owner), sums: *sums }
}

#[cfg(test)]
mod tests;
