//! Waits for a condition in a test.

use std::time::{Duration, Instant};

/// How long any condition may take on a machine that is busy with other tests.
pub(crate) const CONDITION_TIMEOUT: Duration = Duration::from_secs(120);

/// Calls `probe` until it returns a value. If that takes too long, the test fails with "gave up waiting until
/// {what}".
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < CONDITION_TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
