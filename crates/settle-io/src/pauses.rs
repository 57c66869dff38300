//! Pauses between attempts at something that is slow or has failed.

use std::time::Duration;

/// No pause grows beyond this.
pub const MAX_PAUSE: Duration = Duration::from_secs(10);

/// A series of pauses, each half as long again as the one before. It holds the length of the next.
pub struct Pauses(pub Duration);

impl Pauses {
    /// Sleeps for the next pause.
    pub async fn next(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = MAX_PAUSE.min(self.0.mul_f64(1.5));
    }
}
