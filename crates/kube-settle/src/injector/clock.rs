//! Waits by the system clock, since certificates and tokens expire by that clock.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;

/// Sleeps until the system clock reaches `due`, and reads that clock at least once in every `check_interval`.
///
/// A single timer would fire too late on a laptop, whose timers stand still while it is suspended.
pub(super) async fn sleep_until(due: SystemTime, check_interval: Duration) {
    while let Ok(remaining) = due.duration_since(SystemTime::now()) {
        sleep(remaining.min(check_interval)).await;
    }
}
