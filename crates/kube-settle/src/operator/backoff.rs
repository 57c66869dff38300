//! The growing delay between attempts on a resource that keeps failing.

use std::time::Duration;

/// The value of [`Backoff::limit`] before any failure.
const FIRST_LIMIT: Duration = Duration::from_millis(500);
/// No delay is longer than this, however many failures there have been.
const MAX_DELAY: Duration = Duration::from_secs(150);

/// An exponential backoff with jitter, so that resources that fail together do not all retry together.
pub(super) struct Backoff {
    /// The longest that the latest delay could have been. It doubles with each failure.
    limit: Duration,
}

impl Backoff {
    pub(super) fn new() -> Self {
        Self { limit: FIRST_LIMIT }
    }

    /// Counts a failure, and returns a random delay between half of the new limit and all of it.
    pub(super) fn next_delay(&mut self) -> Duration {
        self.limit = MAX_DELAY.min(self.limit * 2);
        self.limit.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
