//! Exponential backoff between attempts at something that is slow or has failed.

use std::time::Duration;

/// The upper limit on the length of a pause.
pub const MAX_PAUSE: Duration = Duration::from_secs(10);

/// A series of pauses, each 1.5 times as long as the one before. The field is the length of the next pause.
pub struct Pauses(pub Duration);

impl Pauses {
    /// Sleeps for the current pause, and lengthens the one after it.
    pub async fn next(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = MAX_PAUSE.min(self.0.mul_f64(1.5));
    }
}
