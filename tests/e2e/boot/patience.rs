//! Waiting for QEMU machines, which take minutes without hardware virtualisation.

use std::{
    thread,
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(1200);

#[track_caller]
pub fn until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_secs(2));
    }
    eprintln!("{what} took {:.0?}", start.elapsed());
}
