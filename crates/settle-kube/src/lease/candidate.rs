//! The requests with which one run takes, renews and releases a Lease.

use std::time::Duration;

pub(super) use k8s_openapi::api::coordination::v1::Lease as LeaseObject;
use k8s_openapi::{
    api::coordination::v1::LeaseSpec,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use serde_json::{Value, json};
use settle_core::{Error, ObjectId, timestamps};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::process::{PROCESS_ANNOTATION, has_died_here, this_process};
use crate::{
    client::Client,
    error::ApiError,
    health::Health,
    resource::Resource,
    retry::{self, RetryClass},
};

/// How long the Lease stays with a holder that does not renew it.
const LEASE_SECONDS: u8 = 15;
/// How long after a renewal the holder may start writes. The rest of the Lease's duration is for those writes to land.
const WRITE_WINDOW: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// How often a Lease that another run holds is read again.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A callback that is given the identity of the Lease's holder, each time that this changes.
pub(super) type OnWait<'a> = &'a (dyn Fn(&str) + Sync);

/// One run that holds a Lease, or wants to.
#[derive(Clone)]
pub(super) struct Candidate {
    /// The client for requests about the Lease, which must not themselves wait for it.
    client: Client,
    /// The time until which the run's other writes may start.
    may_write_until: watch::Sender<Option<Instant>>,
    namespace: String,
    name: String,
    /// What the Lease's `holderIdentity` says while this run holds it.
    identity: String,
}

/// A Lease that another run holds, as it was last read.
struct Observation {
    lease: LeaseObject,
    /// Since when its holder is known to have been able to renew it, and has not.
    unrenewed_since: Instant,
}

impl Candidate {
    pub(super) fn new(client: &Client, id: &ObjectId) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            client: client.without_lease(),
            may_write_until: client.may_write_until.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            identity: format!(
                "settle on {host}, process {}, run {:08x}",
                std::process::id(),
                fastrand::u32(..)
            ),
        }
    }

    /// Takes the Lease as soon as it is free.
    pub(super) async fn acquire(&self, on_wait: OnWait<'_>) -> Result<LeaseObject, ApiError> {
        let mut observed = None;
        let mut to_replace = None;
        loop {
            match self.claim(to_replace.as_ref()).await {
                Err(error) if error.code() == Some(409) => {}
                Err(error) if error.code() == Some(404) && to_replace.is_some() => {}
                claimed => return claimed,
            }
            to_replace = self.wait_until_free(&mut observed, on_wait).await?;
        }
    }

    /// Waits until the Lease may be taken. It returns the Lease to replace, or `None` if there is none any more.
    async fn wait_until_free(
        &self,
        observed: &mut Option<Observation>,
        on_wait: OnWait<'_>,
    ) -> Result<Option<LeaseObject>, ApiError> {
        while let Some(lease) = self.read().await? {
            let unrenewed_since = self.unrenewed_since(&lease, observed.as_ref());
            let has_expired = unrenewed_since.elapsed() > Duration::from_secs(LEASE_SECONDS.into());
            let process = lease.metadata.annotations.as_ref().and_then(|all| all.get(PROCESS_ANNOTATION));
            let has_died = process.is_some_and(|process| has_died_here(process));
            let Some(holder) = holder_of(&lease).filter(|holder| *holder != self.identity) else {
                return Ok(Some(lease));
            };
            if has_expired || has_died {
                tracing::debug!(holder, has_expired, has_died, "taking the lease over");
                return Ok(Some(lease));
            }
            if observed.as_ref().is_none_or(|earlier| holder_of(&earlier.lease) != Some(holder)) {
                on_wait(holder);
            }
            *observed = Some(Observation { lease, unrenewed_since });
            sleep(POLL_INTERVAL).await;
        }
        Ok(None)
    }

    /// Returns since when the holder of `lease` has failed to renew it. Only the first reading goes by the time in the
    /// Lease. The count starts again after an outage, because the holder could not renew during the outage either.
    fn unrenewed_since(&self, lease: &LeaseObject, earlier: Option<&Observation>) -> Instant {
        let now = Instant::now();
        let Some(earlier) = earlier else {
            let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
            let age = renewed.map_or(Duration::ZERO, |time| timestamps::age(time.0, self.client.now()));
            return now.checked_sub(age).unwrap_or(now);
        };
        let had_outage = *self.client.health().borrow() != Health::Ready
            || self.client.has_retried_since(earlier.unrenewed_since);
        if earlier.lease == *lease && !had_outage { earlier.unrenewed_since } else { now }
    }

    /// Renews the Lease again and again, and keeps `latest` up to date. It returns only when the run must stop writing.
    pub(super) async fn keep_renewing(self, latest: watch::Sender<LeaseObject>) -> Error {
        let mut next_renewal = Instant::now() + RENEWAL_INTERVAL;
        loop {
            tokio::time::sleep_until(next_renewal).await;
            next_renewal = Instant::now() + RENEWAL_INTERVAL;
            let earlier = latest.borrow().clone();
            let current = match self.claim(Some(&earlier)).await {
                // Either another run has the Lease, or a renewal has landed whose answer was lost.
                Err(error) if matches!(error.code(), Some(404 | 409)) => {
                    next_renewal = Instant::now();
                    self.read().await.map(Option::unwrap_or_default)
                }
                renewed => renewed,
            };
            match current {
                Ok(lease) if self.holds(&lease) => {
                    latest.send_replace(lease);
                }
                Ok(lease) => {
                    self.may_write_until.send_replace(Some(Instant::now()));
                    let other = holder_of(&lease).unwrap_or("another run");
                    let message = format!("lost the lease {} to {other}, and stopped writing", self.name);
                    latest.send_replace(lease);
                    return Error::failed(message).hint("running it again is safe");
                }
                Err(error) if self.may_pass(&error) => {
                    tracing::debug!(%error, "cannot renew the lease yet");
                    next_renewal = Instant::now() + POLL_INTERVAL;
                }
                Err(error) => return error.while_trying_to("renew the lease"),
            }
        }
    }

    /// Returns true if a renewal that failed with this error is worth another attempt.
    fn may_pass(&self, error: &ApiError) -> bool {
        let paused_for = self.may_write_until.borrow().map_or(Duration::ZERO, |until| until.elapsed());
        retry::classify(error) == RetryClass::WebhookDown || paused_for < retry::grace_period(error)
    }

    /// Deletes the Lease if this run still holds it. If that fails, the Lease is left to expire.
    pub(super) async fn release(&self, mut lease: LeaseObject) -> Result<(), ApiError> {
        self.may_write_until.send_replace(None);
        while self.holds(&lease) {
            let unchanged =
                json!({"uid": lease.metadata.uid, "resourceVersion": lease.metadata.resource_version});
            match self.client.delete_if(&leases(), &json!(lease), unchanged, None).await {
                // A renewal that was cancelled may have landed all the same.
                Err(error) if error.code() == Some(409) => {
                    lease = self.read().await?.unwrap_or_default();
                }
                Err(error) if error.code() == Some(404) => break,
                result => return result,
            }
        }
        Ok(())
    }

    fn holds(&self, lease: &LeaseObject) -> bool {
        holder_of(lease) == Some(&self.identity)
    }

    async fn read(&self) -> Result<Option<LeaseObject>, ApiError> {
        self.client.get(&leases(), &self.namespace, &self.name).await?.map(decode).transpose()
    }

    /// Writes the Lease with this run as its holder. That fails with a conflict unless the Lease is still exactly
    /// `earlier`, or is absent if there is no `earlier`.
    async fn claim(&self, earlier: Option<&LeaseObject>) -> Result<LeaseObject, ApiError> {
        let sent = Instant::now();
        let lease = json!(LeaseObject {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                namespace: Some(self.namespace.clone()),
                annotations: Some([(PROCESS_ANNOTATION.into(), this_process())].into()),
                resource_version: earlier.and_then(|earlier| earlier.metadata.resource_version.clone()),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: Some(LEASE_SECONDS.into()),
                renew_time: Some(MicroTime(self.client.now())),
                ..LeaseSpec::default()
            }),
        });
        let written = match earlier {
            None => self.client.create(&leases(), &lease).await?,
            Some(earlier) => self.client.patch(&leases(), &json!(earlier), lease).await?,
        };
        self.may_write_until.send_replace(Some(sent + WRITE_WINDOW));
        decode(written.object)
    }
}

fn leases() -> Resource {
    Resource::v1(("coordination.k8s.io", "Lease"))
}

fn decode(lease: Value) -> Result<LeaseObject, ApiError> {
    serde_json::from_value(lease)
        .map_err(|error| ApiError::Unreadable(format!("cannot read the Lease: {error}")))
}

fn holder_of(lease: &LeaseObject) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
