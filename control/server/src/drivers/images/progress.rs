//! Tells on stderr what slow work is going on.

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

/// There the slow programs draw their own bars, which a log has no use for.
pub fn is_on_terminal() -> bool {
    io::stderr().is_terminal()
}

/// Announces `work`, and says how long it took. A log is also told that it goes on.
pub fn step<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let interval = if is_on_terminal() { Duration::MAX } else { REMINDER_INTERVAL };
    report(what, interval, |line| eprintln!("{line}"), work)
}

fn report<T>(
    what: &str,
    interval: Duration,
    say: impl Fn(String) + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let elapsed = || humantime::format_duration(Duration::from_secs(start.elapsed().as_secs()));
    let say = &say;
    say(format!("==> {what}"));
    let made = thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                say(format!("    {what}: {} so far", elapsed()));
            }
        });
        work()
    })?;
    say(format!("    done in {}", elapsed()));
    Ok(made)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_goes_on_is_reported_until_it_ends() {
        let (lines, heard) = mpsc::channel();
        let next = || heard.recv_timeout(Duration::from_secs(120));
        let say = |line| lines.send(line).unwrap();
        let during = report("Packing", Duration::from_millis(10), say, || Ok([next()?, next()?]));
        let [first, second] = during.unwrap();
        assert_eq!(first, "==> Packing");
        assert!(second.starts_with("    Packing: ") && second.ends_with(" so far"), "{second}");
        assert!(heard.try_iter().last().unwrap().starts_with("    done in "));
    }
}
