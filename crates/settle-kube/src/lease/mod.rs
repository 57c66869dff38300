//! Keeps two runs from writing to one set at the same time, by means of a Kubernetes Lease.
//!
//! The holder renews the Lease, and may write only while its last renewal is recent. An outage therefore pauses its
//! writes. Afterwards, the resource version in the next renewal shows whether another run has held the Lease meanwhile.

mod candidate;
mod process;

use settle_core::{Error, ObjectId, Result};
use tokio::{sync::watch, task::JoinSet};
use tracing::Instrument;

use self::candidate::{Candidate, LeaseObject, OnWait};
use crate::{client::Client, error::ApiError};

/// A Lease that this process holds. A background task renews it until it is released or dropped.
pub struct Lease {
    holder: Candidate,
    /// The one task that renews the Lease. It ends only if the Lease is lost.
    renewal: JoinSet<Error>,
    /// The Lease as that task last saw it.
    latest: watch::Receiver<LeaseObject>,
}

impl Lease {
    /// Waits until no other run holds the Lease with the name and namespace of `id`, and takes it. From then on, `client`
    /// and its clones write only while it is held. `on_wait` is told of each holder that this has to wait for.
    pub async fn acquire(client: &Client, id: &ObjectId, on_wait: OnWait<'_>) -> Result<Self, ApiError> {
        let holder = Candidate::new(client, id);
        let lease = holder.acquire(on_wait).await?;
        tracing::debug!(lease = id.name, "took the lease");
        let (sender, latest) = watch::channel(lease);
        let mut renewal = JoinSet::new();
        renewal.spawn(holder.clone().keep_renewing(sender).in_current_span());
        Ok(Self { holder, renewal, latest })
    }

    /// Returns only if another run has taken the Lease, or it cannot be renewed. It is safe to cancel.
    pub async fn lost(&mut self) -> Error {
        match self.renewal.join_next().await {
            Some(Ok(error)) => error,
            _ => std::future::pending().await,
        }
    }

    /// Deletes the Lease, so that the next run need not wait for it to expire.
    pub async fn release(mut self) -> Result<(), ApiError> {
        self.renewal.shutdown().await;
        let latest = self.latest.borrow().clone();
        self.holder.release(latest).await
    }
}
