//! Waiting for QEMU machines, which take minutes without hardware virtualisation.

use std::{
    thread,
    time::{Duration, Instant},
};

use muster_lab::guests::Guest;

const PATIENCE: Duration = Duration::from_secs(1200);

#[track_caller]
pub fn until(what: &str, guests: &[Guest], condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}{}", last_lines(guests));
        thread::sleep(Duration::from_secs(2));
    }
    eprintln!("{what} took {:.0?}", start.elapsed());
}

fn last_lines(guests: &[Guest]) -> String {
    let of_one = |console: String| {
        let lines = Vec::from_iter(console.lines());
        format!("\n--- console\n{}", lines[lines.len().saturating_sub(40)..].join("\n"))
    };
    guests.iter().map(Guest::console).map(of_one).collect()
}
