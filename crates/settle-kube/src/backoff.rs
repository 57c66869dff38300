//! The pauses between attempts at something that keeps failing.

use std::time::Duration;

use crate::{
    error::ApiError,
    retry::{self, KnownCause},
};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// The longest pause. It is short, because this is how late a run can be to notice that an outage has ended.
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A `Retry-After` header is obeyed up to this length.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

/// An exponential backoff with jitter. Make it once, before the loop that retries.
#[derive(Debug, Clone)]
pub struct Backoff {
    /// The longest that the next pause can be. It doubles with each failure.
    ceiling: Duration,
    max: Duration,
}

impl Default for Backoff {
    /// Returns the backoff for requests to the API server.
    fn default() -> Self {
        Self::new(FIRST_PAUSE, MAX_PAUSE)
    }
}

impl Backoff {
    /// Returns a backoff whose pauses start at up to `first`, and grow to at most `max`.
    pub fn new(first: Duration, max: Duration) -> Self {
        Self { ceiling: first, max }
    }

    /// Counts a failure, and returns how long to wait before the next attempt.
    pub fn pause(&mut self) -> Duration {
        let pause = self.ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.ceiling = self.max.min(self.ceiling * 2);
        pause
    }

    /// Does the same as [`Self::pause`], but waits longer if the server asked for that in `error`.
    pub fn pause_after(&mut self, error: &ApiError) -> Duration {
        let pause = self.pause();
        let ApiError::Status { retry_after: Some(asked), .. } = error else { return pause };
        // The server asks for a whole second while it fills the cache of a new kind, which takes it milliseconds.
        if retry::known_cause(error) == Some(KnownCause::CacheInitializing) {
            return pause;
        }
        pause.max(MAX_RETRY_AFTER.min(*asked))
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn pauses_stay_short_unless_the_server_asks() {
        let asked = Duration::from_secs(2);
        let busy = |message| ApiError::Status {
            status: Status::failure(message, "").with_code(429).boxed(),
            retry_after: Some(asked),
        };
        let mut backoff = Backoff::default();
        assert!((0..100).all(|_| backoff.pause() <= MAX_PAUSE));
        assert_eq!(backoff.pause_after(&busy("too many requests")), asked);
        assert!(backoff.pause_after(&busy("storage is (re)initializing")) <= MAX_PAUSE);
    }
}
