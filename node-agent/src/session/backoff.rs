//! Waits between attempts, spread so that a fleet does not return in step.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Backoff {
    ceiling: Duration,
}

impl Backoff {
    pub fn next_wait(&mut self) -> Duration {
        self.ceiling = (self.ceiling * 2).clamp(SHORTEST, LONGEST);
        self.ceiling.mul_f64(0.25 + 0.75 * fastrand::f64())
    }

    /// A stream that ends at once is no success, or two agents with one key would never rest.
    pub fn stream_lasted(&mut self, life: Duration) {
        if life > self.ceiling {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_a_limit_and_only_a_lasting_stream_resets_them() {
        let mut backoff = Backoff::default();
        let waits: Vec<_> = (0..50).map(|_| backoff.next_wait()).collect();
        assert!(waits[0] <= SHORTEST);
        assert!(waits[5..].iter().all(|wait| (LONGEST / 4..=LONGEST).contains(wait)));
        assert!(waits[5..].iter().any(|wait| *wait != waits[5]));

        backoff.stream_lasted(Duration::from_millis(20));
        assert!(backoff.next_wait() >= LONGEST / 4);
        backoff.stream_lasted(Duration::from_secs(60));
        assert!(backoff.next_wait() <= SHORTEST);
    }
}
