//! The bound on clusters in flight. A pass that has had its turn gives way to those that wait.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

pub(super) struct ConcurrencyLimit {
    free: Semaphore,
    waiting: watch::Sender<usize>,
}

struct Waiting<'a>(&'a watch::Sender<usize>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl ConcurrencyLimit {
    pub(super) fn new(count: usize) -> Self {
        Self { free: Semaphore::new(count), waiting: watch::Sender::new(0) }
    }

    /// In the order of asking.
    pub(super) async fn take(&self) -> Option<SemaphorePermit<'_>> {
        if let Ok(slot) = self.free.try_acquire() {
            return Some(slot);
        }
        self.waiting.send_modify(|count| *count += 1);
        let _waiting = Waiting(&self.waiting);
        self.free.acquire().await.ok()
    }

    /// Returns once `turn` has passed and another pass waits.
    pub(super) async fn wanted_after(&self, turn: Duration) {
        tokio::time::sleep(turn).await;
        let _we_hold_the_sender = self.waiting.subscribe().wait_for(|count| *count > 0).await.map(drop);
    }
}
