//! Joins telemetry to the state: ties samples to jobs, tells heads how their jobs use their GPUs,
//! and stores the sums once a day.

use std::{sync::Arc, time::Duration};

use muster_model::{telemetry::JobGpuUse, units::DAY_MILLIS};
use muster_proto::v1::JobNotes;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::{clock, control::Control};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// A large fleet whose jobs change all the time is placed less often.
const PAUSE_FOR_WORK: u32 = 30;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const NOTES_PAUSE: Duration = Duration::from_secs(5);
const NOTES_AT_ONCE: usize = 10;
const DAYS_PAUSE: Duration = Duration::from_secs(60);

pub async fn place(control: Arc<Control>) -> anyhow::Result<()> {
    let mut changes = control.hub.changes();
    loop {
        let mut work = Duration::ZERO;
        if let Ok((places, read)) = control.hub.read(|state| Ok(timed(|| state.places()))).await {
            let telemetry = control.telemetry.clone();
            let place = move || timed(|| telemetry.place(places, clock::now()));
            work = read + spawn_blocking(place).await?.1;
        }
        sleep((work * PAUSE_FOR_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        if changes.changed().await.is_err() {
            return Ok(());
        }
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (work(), began.elapsed())
}

pub async fn note_jobs(control: Arc<Control>) -> anyhow::Result<()> {
    loop {
        sleep(NOTES_PAUSE).await;
        let telemetry = control.telemetry.clone();
        for (cluster, due) in
            spawn_blocking(move || telemetry.take_due_notes(NOTES_AT_ONCE)).await?
        {
            let words = due.into_iter().map(|(id, used)| (id, used.to_string())).collect();
            let notes = JobNotes { mark: JobGpuUse::MARK.to_owned(), words };
            let send = control.hub.read(move |state| {
                state.send_job_notes(&cluster, notes);
                Ok(())
            });
            send.await.ok();
        }
    }
}

pub async fn store_days(control: Arc<Control>) -> anyhow::Result<()> {
    loop {
        sleep(DAYS_PAUSE).await;
        let today = clock::now().0 / DAY_MILLIS;
        if control.telemetry.unstored_days().iter().any(|it| it.day.0 / DAY_MILLIS != today) {
            store_sums(&control).await;
        }
    }
}

/// They are taken on the writer, where `muster usage` reads them too, so it misses none.
pub async fn store_sums(control: &Control) {
    let (telemetry, (taken, was_taken)) = (control.telemetry.clone(), std::sync::mpsc::channel());
    let stored = control.hub.write(move |state| {
        let days = telemetry.take_unstored_days();
        state.add_gpu_days(&days);
        taken.send(days).ok();
        Ok(())
    });
    if let Err(error) = stored.await {
        tracing::warn!("cannot store the GPUs' daily sums: {error}");
        control.telemetry.put_back(was_taken.try_recv().unwrap_or_default());
    }
}
