//! How often and how much the engine asks of the API server.

use std::time::Duration;

/// How many requests of one sort are in flight at once.
pub const MAX_IN_FLIGHT: usize = 32;
/// How long `status` waits for an API server that is down. Wrong credentials are recognised sooner than this, so they
/// are not mistaken for an outage.
pub const STATUS_OUTAGE_TIMEOUT: Duration = Duration::from_secs(6);
/// How often a run looks again at what time alone can change, such as a retry that has become due.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How often the log says what a run is waiting for.
pub(crate) const WAIT_LOG_INTERVAL: Duration = Duration::from_secs(5);
/// How long a run that has failed waits for its last requests.
pub(crate) const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(2);

const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(400);

/// Returns the pause before the next attempt, which doubles with each failure. It has no jitter, so that a run is
/// deterministic.
pub(crate) fn retry_pause(failures: u32) -> Duration {
    let doublings = failures.saturating_sub(1);
    FIRST_RETRY_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(MAX_RETRY_PAUSE)
}
