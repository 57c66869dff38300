//! Limits how many resources are reconciled at once, and tells a long reconcile when others are waiting for it.

use std::time::Duration;

use tokio::{
    sync::{Semaphore, SemaphorePermit, watch},
    time::sleep,
};

/// A semaphore that also knows whether anyone is waiting for a permit.
pub(super) struct ConcurrencyLimit {
    permits: Semaphore,
    /// The number of reconciles that are waiting for a permit.
    waiting: watch::Sender<usize>,
}

/// Counts one reconcile as waiting until it is dropped, so that the count stays right if the wait is cancelled.
struct WaitingGuard<'a>(&'a watch::Sender<usize>);

impl<'a> WaitingGuard<'a> {
    fn new(waiting: &'a watch::Sender<usize>) -> Self {
        waiting.send_modify(|count| *count += 1);
        Self(waiting)
    }
}

impl Drop for WaitingGuard<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl ConcurrencyLimit {
    pub(super) fn new(permits: usize) -> Self {
        Self { permits: Semaphore::new(permits), waiting: watch::Sender::new(0) }
    }

    /// Waits for a permit. Callers get theirs in the order in which they asked. The result is always `Some`, because
    /// the semaphore is never closed.
    pub(super) async fn acquire(&self) -> Option<SemaphorePermit<'_>> {
        if let Ok(permit) = self.permits.try_acquire() {
            return Some(permit);
        }
        let _waiting = WaitingGuard::new(&self.waiting);
        self.permits.acquire().await.ok()
    }

    /// Returns once `time_slice` has passed and another reconcile is waiting for a permit.
    pub(super) async fn contended_after(&self, time_slice: Duration) {
        sleep(time_slice).await;
        // The wait cannot fail, because `self` holds the sender.
        let _ = self.waiting.subscribe().wait_for(|count| *count > 0).await;
    }
}
