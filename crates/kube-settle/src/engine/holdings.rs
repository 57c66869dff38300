//! What a run holds in the cluster only while it lasts, and gives back however it ends.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use settle_core::{Result, event::Reporter, inventory::Set};
use settle_kube::{Client, Lease, webhook_probe};
use tokio::sync::{Mutex, Notify};

use crate::{
    deadline::{Deadline, outage},
    interrupt::Interrupt,
};

/// After this, the lease is left to expire and the twins to the next run.
pub(crate) const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

/// Names this run's twins of webhooks.
pub(crate) struct ProbeOwner {
    run: String,
    are_in_use: AtomicBool,
}

impl ProbeOwner {
    /// The name to label a new twin with.
    pub(crate) fn begin(&self) -> &str {
        self.are_in_use.store(true, Relaxed);
        &self.run
    }
}

pub(crate) struct RunGuard {
    client: Client,
    pub(crate) twins: Arc<ProbeOwner>,
    lease: Mutex<Option<Lease>>,
    acquired: Notify,
}

impl RunGuard {
    pub(crate) fn new(client: &Client) -> Self {
        let twins = ProbeOwner { run: format!("{:08x}", fastrand::u32(..)), are_in_use: false.into() };
        Self { client: client.clone(), twins: twins.into(), lease: Mutex::default(), acquired: Notify::new() }
    }

    /// Waits until no other run is changing `set`, and keeps them away from then on.
    pub(crate) async fn lock(&self, set: &Set, deadline: Deadline, reporter: &Reporter) -> Result<()> {
        let awaited = parking_lot::Mutex::new(None);
        let on_wait = |holder: &str| {
            let note = format!("waiting for {holder}, which holds the lease {}", set.parent.name);
            reporter.note(awaited.lock().insert(note).as_str());
        };
        // A moment early, so that this is the error and not the caller's, which would blame the API server.
        let acquired = tokio::time::timeout_at(
            deadline.at - super::TICK / 2,
            Lease::acquire(&self.client, &set.parent, &on_wait),
        )
        .await;
        let note = awaited.lock().take().filter(|_| outage(&self.client).is_none());
        let lease = match (acquired, note) {
            (Ok(lease), _) => lease?,
            (Err(_), Some(note)) => return Err(deadline.missed(&format!("still {note}"))),
            (Err(_), None) => std::future::pending().await,
        };
        *self.lease.lock().await = Some(lease);
        self.acquired.notify_one();
        Ok(())
    }

    /// Runs `work` until it ends, is interrupted or loses the lease.
    pub(crate) async fn guard<T>(
        &self,
        interrupt: &Interrupt,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut listener = interrupt.listen();
        let lost = async {
            self.acquired.notified().await;
            match self.lease.lock().await.as_mut() {
                Some(lease) => lease.lost().await,
                None => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            error = listener.interrupted() => Err(error),
            error = lost => Err(error),
        };
        let give_back = async {
            if self.twins.are_in_use.load(Relaxed) {
                webhook_probe::delete_probes(&self.client, Some(&self.twins.run)).await;
            }
            if let Some(lease) = self.lease.lock().await.take() {
                lease.release().await;
            }
        };
        let _neither_does_harm_if_left = tokio::time::timeout(CLEANUP_TIMEOUT, give_back).await;
        outcome
    }
}
