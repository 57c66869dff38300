//! How often to ask about work that takes a provider minutes.

use std::time::Duration;

pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(10);

/// Holds the next pause. Each is half as long again as the last.
pub(crate) struct Pauses(pub(crate) Duration);

impl Pauses {
    pub(crate) async fn next(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = MAX_PAUSE.min(self.0.mul_f64(1.5));
    }
}
