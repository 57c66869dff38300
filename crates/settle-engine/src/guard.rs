//! Holds what a run keeps in the cluster only while it lasts, and removes that however the run ends.
//!
//! There are two such things: the set's lease, which keeps other runs away, and the run's probe webhooks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use settle_core::{Error, ObjectId, Result, inventory::Set};
use settle_kube::{Lease, webhook_probe};
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, timeout_at},
};

use crate::options::{Interrupt, RunContext};

/// How long cleaning up may take. After this, the lease is left to expire and the probe webhooks to the next run.
pub const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

/// Labels the probe webhooks of one run, so that the run can find and delete them.
pub(crate) struct ProbeOwner {
    run_id: String,
    has_probes: AtomicBool,
}

impl ProbeOwner {
    /// Returns the label value for a probe webhook that is about to be registered.
    pub(crate) fn label_new_probe(&self) -> &str {
        self.has_probes.store(true, Relaxed);
        &self.run_id
    }
}

/// Owns a run's lease and its probe webhooks.
pub(crate) struct RunGuard<'a> {
    context: RunContext<'a>,
    probe_owner: Arc<ProbeOwner>,
    lease: Mutex<Option<Lease>>,
    lease_acquired: Notify,
    is_locked: AtomicBool,
}

impl<'a> RunGuard<'a> {
    pub(crate) fn new(context: RunContext<'a>) -> Self {
        let probe_owner =
            ProbeOwner { run_id: format!("{:08x}", fastrand::u32(..)), has_probes: false.into() };
        Self {
            context,
            probe_owner: Arc::new(probe_owner),
            lease: Mutex::default(),
            lease_acquired: Notify::new(),
            is_locked: false.into(),
        }
    }

    pub(crate) fn probe_owner(&self) -> Arc<ProbeOwner> {
        self.probe_owner.clone()
    }

    /// Waits until no other run is changing `set`, and keeps other runs away from then on. A second call does nothing.
    pub(crate) async fn lock(&self, set: &Set) -> Result<()> {
        if self.is_locked.swap(true, Relaxed) {
            return Ok(());
        }
        let RunContext { client, deadline, reporter, .. } = self.context;
        let last_note = parking_lot::Mutex::new(None);
        let on_wait = |holder: &str| {
            let note = format!("waiting for {holder}, which holds the lease {}", set.parent.name);
            tracing::debug!(holder, "waiting for the lease");
            reporter.note(&note);
            *last_note.lock() = Some(note);
        };
        let Ok(lease) = timeout_at(deadline.at, Lease::acquire(client, &set.parent, &on_wait)).await else {
            return Err(match last_note.into_inner() {
                Some(note) if client.outage().is_none() => deadline.missed(&format!("still {note}")),
                _ => deadline.missed_in_outage(client),
            });
        };
        match lease {
            Ok(lease) => {
                *self.lease.lock().await = Some(lease);
                self.lease_acquired.notify_one();
            }
            // Helm takes no lease. As with Helm, only one of two runs can create the record of the next revision.
            Err(error) if set.is_of_release() && error.code() == Some(403) => {
                reporter.note("this user may not take a lease, so the run goes on without one");
            }
            // The edit and admin policies of Amazon EKS grant nothing on leases.
            Err(error) if error.code() == Some(403) => reporter.warn(format!(
                "this user may not take a lease in {}, so nothing keeps another run of this set away",
                set.parent.namespace
            )),
            Err(error) => {
                let ObjectId { namespace, name, .. } = &set.parent;
                return Err(error.while_trying_to(&format!("take the lease {name} in {namespace}")));
            }
        }
        Ok(())
    }

    /// Runs `work` until it ends, is interrupted or loses the lease, and then cleans up.
    pub(crate) async fn protect<T, E: From<Error>>(
        &self,
        interrupt: &Interrupt,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let _cleanup = interrupt.needs_cleanup();
        let outcome = tokio::select! {
            outcome = work => outcome,
            error = interrupt.raised() => Err(error.into()),
            error = self.lease_lost() => Err(error.into()),
        };
        self.clean_up().await;
        outcome
    }

    async fn lease_lost(&self) -> Error {
        self.lease_acquired.notified().await;
        match self.lease.lock().await.as_mut() {
            Some(lease) => lease.lost().await,
            None => std::future::pending().await,
        }
    }

    /// Neither a lease nor a probe webhook does harm if it is left behind, so a failure here does not fail the run.
    async fn clean_up(&self) {
        let RunContext { client, reporter, .. } = self.context;
        let deadline = Instant::now() + CLEANUP_TIMEOUT;
        if self.probe_owner.has_probes.load(Relaxed) {
            let _ =
                timeout_at(deadline, webhook_probe::delete_probes(client, Some(&self.probe_owner.run_id)))
                    .await;
        }
        if let Some(lease) = self.lease.lock().await.take()
            && !matches!(timeout_at(deadline, lease.release()).await, Ok(Ok(())))
        {
            reporter.note("could not delete the lease, which is left to expire");
        }
    }
}
