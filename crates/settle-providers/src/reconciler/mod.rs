//! Makes a provider's changes one at a time, and keeps the stored status true at every moment in between.
//!
//! An operation is recorded in the status before it starts, and its handle as soon as there is one. The
//! reconciler assumes nothing about what an operation did, and asks the next observation what is left. So a
//! run that follows a crash needs no special handling.

mod approval;
mod status_check;

use std::time::Duration;

use jiff::Timestamp;
use settle_core::{
    Class, Error, Result,
    event::Reporter,
    lifecycle::{ChangeKind, ClusterChange},
    phase,
    phase::{ClusterStatus, Facts, Identity, Operation, Phase},
};
use settle_io::pauses::Pauses;
use tokio::time::Instant;

pub use self::approval::Approval;
use self::approval::Approved;
use crate::{
    provider::{Observation, Progress, Provider, Started},
    status_store::StatusStore,
};

/// The first pause between two observations or polls. Later pauses grow.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// How many observations may still list a change that has been made, since a provider's reads can lag. With
/// the pauses between them, this comes to about a minute.
const MAX_STALE_OBSERVATIONS: usize = 14;

/// Brings one cluster in line with its file through a [`Provider`], and keeps its status up to date. Each run
/// has a reconciler of its own.
pub struct Reconciler {
    store: Box<dyn StatusStore>,
    /// The status as it was last loaded or stored.
    stored: ClusterStatus,
    /// The status as it should be stored next.
    status: ClusterStatus,
    /// What this run knows about the cluster, from which the phase is derived.
    facts: Facts,
    reporter: Reporter,
    /// True while nothing has happened that makes the stored status untrue. The status is not rewritten
    /// meanwhile, so a run that changes nothing does not disturb a Ready status.
    keeps_stored_status: bool,
    /// The identity that the provider has reported in this run. It is copied into the status once the cluster
    /// exists or may exist.
    identity: Option<Identity>,
    approved: Approved,
    /// What the reconciler is doing now, in words for the error at the deadline.
    pub activity: String,
    /// True once this run may have changed the cluster.
    pub has_changed: bool,
}

impl Reconciler {
    /// Loads the cluster's status, without storing anything.
    pub async fn open(status_store: Box<dyn StatusStore>, reporter: &Reporter) -> Result<Self> {
        let stored = status_store.load().await?;
        let facts =
            Facts { exists: stored.phase() != Phase::Pending, is_new: stored.is_new(), ..Facts::default() };
        let status = stored.clone();
        let mut reconciler = Self {
            store: status_store,
            stored,
            status,
            facts,
            reporter: reporter.clone(),
            keeps_stored_status: true,
            identity: None,
            approved: Approved::default(),
            activity: "looking at the cluster".into(),
            has_changed: false,
        };
        if let Some(generation) = reconciler.store.generation()
            && generation != reconciler.status.observed_generation
        {
            reconciler.status.observed_generation = generation;
            reconciler.facts.is_untried = true;
        }
        Ok(reconciler)
    }

    /// Records the digest of the spec and its addons. A new digest marks the spec as untried, and counts as a
    /// new generation unless the store counts those.
    fn set_digest(&mut self, digest: &str) {
        if self.status.digest == digest {
            return;
        }
        if self.store.generation().is_none() {
            self.status.observed_generation += 1;
        }
        self.status.digest = digest.into();
        self.facts.is_untried = true;
    }

    /// Starts a run for the spec with this digest. If the spec is new or a deletion was under way, the status
    /// is updated at once.
    pub async fn begin(&mut self, digest: &str, provider: &mut dyn Provider) -> Result<()> {
        self.set_digest(digest);
        self.keeps_stored_status = !self.facts.is_untried && self.stored.phase() != Phase::Deleting;
        provider.begin_run();
        self.publish().await
    }

    /// Returns true if the stored status says Ready, and this run has found no reason to change it yet.
    pub fn says_ready(&self) -> bool {
        self.keeps_stored_status && self.stored.phase() == Phase::Ready
    }

    /// Stores that the cluster is not ready because of `error`, without ending the run.
    pub async fn mark_degraded(&mut self, mut error: Error) -> Result<()> {
        error.class = Class::NotReady;
        self.conclude(Some(Err(error))).await?;
        self.facts.verdict = None;
        self.keeps_stored_status = true;
        Ok(())
    }

    /// Fails if the file now leads to another provider or another cluster than the one in the stored status.
    pub async fn verify_identity(&mut self, provider: &mut dyn Provider) -> Result<()> {
        let now = provider.identify().await?;
        let start_over = self.store.how_to_start_over();
        match &self.status.identity {
            Some(earlier) if earlier.provider != now.provider => Err(Error::input(format!(
                "this cluster was brought up with another provider, `{}`",
                earlier.provider
            ))
            .hint("change `metadata.name`, or take it down with that provider first")),
            Some(earlier) if !earlier.is_same_cluster(&now) => Err(Error::input(format!(
                "{} is not the cluster that this file settled before, which was {}",
                now.place, earlier.place
            ))
            .hint(format!("check which cluster you mean; if it was replaced, {start_over}"))),
            _ => {
                self.identity = Some(now);
                Ok(())
            }
        }
    }

    /// Observes the cluster and makes one change after another, until an observation lists none. It first
    /// waits for any operation that an earlier run has left running.
    pub async fn reconcile(
        &mut self,
        provider: &mut dyn Provider,
        approval: &dyn Approval,
        deadline: Instant,
    ) -> Result<()> {
        if let Some(Operation { change, handle: Some(handle) }) = self.status.operation.clone() {
            self.facts.operation = Some(change);
            self.keeps_stored_status = false;
            self.publish().await?;
            // Whatever a failed operation has left undone shows in the next observation, so a warning is
            // enough.
            if let Some(error) = self.wait_for_operation(provider, &handle).await? {
                self.reporter.warn(format!("an earlier run's operation has failed: {error}"));
            }
        }
        let mut last_made = None;
        let mut stale_observations = 0;
        let mut pauses = Pauses(FIRST_PAUSE);
        loop {
            self.status.operation = None;
            let Observation { changes, busy, outage, .. } = self.observe(provider).await?;
            match (outage.or(busy), changes.first()) {
                (Some(obstacle), _) => self.report_activity(format!("waiting, since {obstacle}")),
                (None, None) => return self.publish().await,
                (None, Some(change)) if last_made.as_ref() == Some(change) => {
                    stale_observations += 1;
                    if stale_observations > MAX_STALE_OBSERVATIONS {
                        return Err(provider
                            .fault()
                            .unwrap_or_else(|| Error::failed(format!("it had no effect to {change}"))));
                    }
                }
                (None, Some(change)) => {
                    let lost_pods = provider.pods_lost_by(&changes).await?;
                    self.approved.ask(&changes, lost_pods, approval).await?;
                    if self.make_change(provider, change, deadline).await? {
                        last_made = Some(change.clone());
                        stale_observations = 0;
                        pauses = Pauses(FIRST_PAUSE);
                        continue;
                    }
                }
            }
            self.publish().await?;
            pauses.next().await;
        }
    }

    /// Observes the cluster once more after the readiness verdict. Returns true if it still needs nothing;
    /// otherwise the caller has to reconcile again.
    pub async fn confirm(&mut self, provider: &mut dyn Provider) -> Result<bool> {
        let seen = self.observe(provider).await?;
        self.facts.is_fresh = seen.outage.is_none();
        Ok(self.facts.is_fresh && seen.busy.is_none() && seen.changes.is_empty())
    }

    /// Ends a run, stores its verdict and returns the resulting phase. `verdict` is `None` if the run did not
    /// wait for everything in the file.
    pub async fn conclude(&mut self, verdict: Option<Result<()>>) -> Result<Phase> {
        // An operation without a handle cannot be followed by a later run, so it is dropped.
        if self.status.operation.take_if(|operation| operation.handle.is_none()).is_some() {
            self.facts.operation = None;
        }
        self.facts.verdict = verdict;
        self.facts.is_untried = false;
        self.keeps_stored_status = false;
        self.publish().await?;
        Ok(self.status.phase())
    }

    /// Stores that the cluster is not ready, because the user has stopped it.
    pub async fn record_stop(&mut self) -> Result<()> {
        self.facts.changes = vec![ClusterChange::of_cluster(ChangeKind::Start)];
        self.conclude(Some(Err(Error::new(Class::NotReady, "the cluster is stopped")))).await.map(drop)
    }

    /// Stores that the cluster is being deleted, unless it has no stored status at all.
    pub async fn begin_deletion(&mut self) -> Result<()> {
        self.facts.is_deleting = true;
        self.keeps_stored_status = self.stored.is_blank();
        self.publish().await
    }

    /// Deletes whatever the status store holds about the cluster.
    pub async fn erase(&mut self) -> Result<()> {
        self.store.erase().await
    }

    /// Gets an observation from the provider, and takes it into the facts unless the cluster could not be
    /// seen.
    async fn observe(&mut self, provider: &mut dyn Provider) -> Result<Observation> {
        self.facts.is_fresh = false;
        let seen = provider.observe().await?;
        if seen.outage.is_none() {
            self.keeps_stored_status &= seen.changes.is_empty() && seen.busy.is_none();
            self.facts.is_new |= !seen.exists;
            if seen.exists {
                self.record_identity();
            }
            self.facts.exists = seen.exists;
            self.facts.changes = seen.changes.clone();
            self.facts.operation = seen.busy.clone();
        }
        Ok(seen)
    }

    /// Copies the identity that this run has verified into the status.
    fn record_identity(&mut self) {
        if let Some(identity) = &self.identity {
            self.status.identity = Some(identity.clone());
        }
    }

    /// Records `change` in the status, starts it and waits for it. Returns false if the provider has deferred
    /// it, so that it may not have been made.
    async fn make_change(
        &mut self,
        provider: &mut dyn Provider,
        change: &ClusterChange,
        deadline: Instant,
    ) -> Result<bool> {
        self.record_identity();
        let operation = |handle: Option<String>| Some(Operation { change: change.to_string(), handle });
        self.status.operation = operation(None);
        self.facts.operation = Some(change.to_string());
        self.activity = format!("trying to {change}");
        self.publish().await?;
        let had_changed = std::mem::replace(&mut self.has_changed, true);
        let started = provider.start(change, deadline).await;
        if let Err(error) = &started {
            // A refused creation must not tie the file to the id of a cluster that never existed.
            if change.kind == ChangeKind::Create {
                self.status.identity.take_if(|identity| !identity.id.is_empty());
            }
            // A provider refuses bad input before it changes anything.
            if error.class == Class::Input {
                self.has_changed = had_changed;
            }
        }
        match started? {
            Started::Finished => {}
            Started::Deferred(why) => {
                self.report_activity(format!("waiting to {change}, since {why}"));
                return Ok(false);
            }
            Started::Running(handle) => {
                self.status.operation = operation(Some(handle.clone()));
                self.publish().await?;
                if let Some(error) = self.wait_for_operation(provider, &handle).await? {
                    self.status.operation = None;
                    self.facts.operation = None;
                    return Err(error.about(&format!("could not {change}")));
                }
            }
        }
        Ok(true)
    }

    /// Polls an operation until it ends. Returns the operation's own error if it has failed, whereas `Err`
    /// means that it could not be polled.
    async fn wait_for_operation(
        &mut self,
        provider: &mut dyn Provider,
        handle: &str,
    ) -> Result<Option<Error>> {
        let mut pauses = Pauses(FIRST_PAUSE);
        loop {
            match provider.poll(handle).await? {
                Progress::Running(state) => self.report_activity(format!(
                    "waiting to {}: {state}",
                    self.facts.operation.as_deref().unwrap_or_default()
                )),
                Progress::Ended => return Ok(None),
                Progress::Failed(error) => return Ok(Some(error)),
            }
            pauses.next().await;
        }
    }

    /// Records what the reconciler is doing, and tells the user if that has changed.
    fn report_activity(&mut self, activity: String) {
        if self.activity != activity {
            self.reporter.note(&activity);
            self.activity = activity;
        }
    }

    /// Derives the status from the facts, and stores and reports it if it has changed.
    async fn publish(&mut self) -> Result<()> {
        if self.keeps_stored_status {
            return Ok(());
        }
        self.status.update(&self.facts, Timestamp::now());
        // A cluster that was never created gets no status file, so that bad input leaves nothing on this
        // machine.
        let is_worth_keeping = phase::derive(&self.facts) != Phase::Pending
            || !self.stored.is_blank()
            || self.store.generation().is_some();
        if self.status != self.stored && is_worth_keeping {
            self.store.store(&self.status).await?;
            let earlier = std::mem::replace(&mut self.stored, self.status.clone());
            if (earlier.conditions(), earlier.changes()) != (self.status.conditions(), self.status.changes())
            {
                self.reporter.phase(&self.status, self.facts.operation.clone());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod model;
