//! Makes a provider's changes one at a time, and keeps the status true at every moment in between.
//!
//! An operation is stored before it starts, and its handle as soon as there is one. Nothing is assumed about
//! what it did: the next observation says what is left. So a run that follows a crash is like any other.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use settle_core::{
    Class, Error, Result,
    event::Reporter,
    lifecycle::{ChangeKind, ClusterChange},
    phase::{self, ClusterStatus, Facts, Identity, Operation, Phase},
};
use settle_io::pauses::Pauses;
use tokio::time::Instant;

use crate::{Observation, Progress, Provider, Started};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// How often a change that has been made may still be listed, since reads can lag. It comes to about a minute.
const MAX_ECHOES: usize = 14;

/// Where a cluster's status is kept.
#[async_trait]
pub trait StatusStore: Send + Sync {
    /// That of the spec, if something else than the driver counts them.
    fn generation(&self) -> Option<i64> {
        None
    }

    async fn load(&self) -> Result<ClusterStatus>;

    /// It must fail if another run has stored a status since ours was loaded.
    async fn store(&mut self, status: &ClusterStatus) -> Result<()>;

    async fn erase(&mut self) -> Result<()>;

    fn how_to_start_over(&self) -> String;
}

#[async_trait]
pub trait Approval: Sync {
    /// `action` goes after "this would".
    async fn to(&self, action: String) -> Result<()>;
}

pub struct Reconciler {
    store: Box<dyn StatusStore>,
    stored: ClusterStatus,
    status: ClusterStatus,
    facts: Facts,
    reporter: Reporter,
    /// Nothing has come up that makes the stored status untrue, so a run that changes nothing leaves it alone.
    is_quiet: bool,
    /// It is stored once the cluster exists, or may.
    identity: Option<Identity>,
    agreed: Vec<ClusterChange>,
    /// For the error at the deadline.
    pub doing: String,
    pub has_changed: bool,
}

impl Reconciler {
    /// It stores nothing yet.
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
            is_quiet: true,
            identity: None,
            agreed: Vec::new(),
            doing: "looking at the cluster".into(),
            has_changed: false,
        };
        if let Some(generation) = reconciler
            .store
            .generation()
            .filter(|generation| *generation != reconciler.status.observed_generation)
        {
            (reconciler.status.observed_generation, reconciler.facts.is_untried) = (generation, true);
        }
        Ok(reconciler)
    }

    /// Takes in the digest of the spec and its addons.
    fn aim(&mut self, digest: &str) {
        if self.status.digest != digest {
            self.status.observed_generation += i64::from(self.store.generation().is_none());
            (self.status.digest, self.facts.is_untried) = (digest.into(), true);
        }
    }

    /// Starts a run. If it has something new to do, the status says so from now on.
    pub async fn begin(&mut self, digest: &str, provider: &mut dyn Provider) -> Result<()> {
        self.aim(digest);
        self.is_quiet = !self.facts.is_untried && self.stored.phase() != Phase::Deleting;
        provider.begin_run();
        self.publish().await
    }

    /// Whether the stored status still says Ready, which this run has no reason to change yet.
    pub fn says_ready(&self) -> bool {
        self.is_quiet && self.stored.phase() == Phase::Ready
    }

    /// Stores that it is not ready, and goes on with the run.
    pub async fn mark_degraded(&mut self, mut error: Error) -> Result<()> {
        error.class = Class::NotReady;
        self.conclude(Some(Err(error))).await?;
        (self.facts.verdict, self.is_quiet) = (None, true);
        Ok(())
    }

    /// Stops unless this is the cluster that the file settled before.
    pub async fn verify_identity(&mut self, provider: &mut dyn Provider) -> Result<()> {
        let now = provider.identify().await?;
        let start_over = self.store.how_to_start_over();
        match &self.status.identity {
            Some(earlier) if earlier.provider != now.provider => Err(Error::input(format!(
                "this cluster was brought up with another provider, `{}`",
                earlier.provider
            ))
            .hint("change `metadata.name`, or take it down with that provider first")),
            Some(earlier) if earlier.id != now.id => Err(Error::input(format!(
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

    /// Returns when an observation leaves no change to make.
    pub async fn reconcile(
        &mut self,
        provider: &mut dyn Provider,
        approval: &dyn Approval,
        deadline: Instant,
    ) -> Result<()> {
        if let Some(Operation { change, handle: Some(handle) }) = self.status.operation.clone() {
            (self.facts.operation, self.is_quiet) = (Some(change), false);
            self.publish().await?;
            // What it has left is put right like any other difference.
            if let Some(error) = self.follow(provider, &handle).await? {
                self.reporter.warn(format!("an earlier run's operation has failed: {error}"));
            }
        }
        let (mut made, mut echoes, mut pauses) = (None, 0, Pauses(FIRST_PAUSE));
        loop {
            self.status.operation = None;
            let Observation { changes, busy, outage, .. } = self.observe(provider).await?;
            match (outage.or(busy), changes.first()) {
                (Some(obstacle), _) => self.say(format!("waiting, since {obstacle}")),
                (None, None) => return self.publish().await,
                (None, Some(change)) if made.as_ref() == Some(change) => {
                    echoes += 1;
                    if echoes > MAX_ECHOES {
                        return Err(provider
                            .fault()
                            .unwrap_or_else(|| Error::failed(format!("it had no effect to {change}"))));
                    }
                }
                (None, Some(change)) => {
                    self.agree(&changes, approval).await?;
                    if self.make(provider, change, deadline).await? {
                        (made, echoes, pauses) = (Some(change.clone()), 0, Pauses(FIRST_PAUSE));
                        continue;
                    }
                }
            }
            self.publish().await?;
            pauses.next().await;
        }
    }

    /// To follow the verdict. If something has come up meanwhile, the caller starts over.
    pub async fn confirm(&mut self, provider: &mut dyn Provider) -> Result<bool> {
        let seen = self.observe(provider).await?;
        self.facts.is_fresh = seen.outage.is_none();
        Ok(self.facts.is_fresh && seen.busy.is_none() && seen.changes.is_empty())
    }

    /// Ends a run. There is no verdict if it did not wait for all of the file.
    pub async fn conclude(&mut self, verdict: Option<Result<()>>) -> Result<Phase> {
        if self.status.operation.take_if(|operation| operation.handle.is_none()).is_some() {
            self.facts.operation = None;
        }
        (self.facts.verdict, self.facts.is_untried, self.is_quiet) = (verdict, false, false);
        self.publish().await.map(|()| self.status.phase())
    }

    /// Looks at a cluster that another process may be at work on, and stores nothing. Returns what keeps it from
    /// being ready, as far as its provider knows.
    pub async fn look(
        &mut self,
        digest: &str,
        provider: &mut dyn Provider,
        is_in_use: bool,
    ) -> Result<Option<Error>> {
        let stored = self.store.load().await?;
        self.status = stored.clone();
        self.aim(digest);
        let is_at_work =
            is_in_use && matches!(stored.phase(), Phase::Creating | Phase::Updating | Phase::Deleting);
        let in_flight = match &stored.operation {
            _ if is_at_work => Some(
                stored
                    .operation
                    .as_ref()
                    .map_or("a run is at work".into(), |operation| operation.change.clone()),
            ),
            Some(Operation { change, handle: Some(handle) }) => {
                matches!(provider.poll(handle).await?, Progress::Running(_)).then(|| change.clone())
            }
            _ => None,
        };
        let Observation { exists, changes, busy, outage } = provider.observe().await?;
        self.facts = Facts {
            is_deleting: is_at_work && stored.phase() == Phase::Deleting,
            is_new: !exists || (stored.is_new() && !stored.is_blank()),
            is_untried: stored.digest != digest && !stored.is_blank(),
            operation: in_flight.or(busy),
            is_fresh: outage.is_none(),
            verdict: None,
            exists,
            changes,
        };
        let why = match (&self.facts.operation, outage, self.facts.changes.first()) {
            (Some(operation), ..) => format!("in flight: {operation}"),
            (_, Some(outage), _) => outage,
            (_, _, Some(_)) if stored.phase() == Phase::Failed && !self.facts.is_untried => {
                return Ok(Some(Error::failed(format!("the last run has failed: {}", stored.message()))));
            }
            _ if !exists => "the cluster has not been brought up".into(),
            (_, _, Some(change)) => format!("it has yet to {change}"),
            _ => return Ok(None),
        };
        Ok(Some(
            Error::new(Class::NotReady, why).maybe_hint(
                (!is_at_work && !self.facts.changes.is_empty()).then(|| "run `settle up`".into()),
            ),
        ))
    }

    /// Tells the status after a [`Self::look`].
    pub fn show(&mut self, verdict: Result<()>) -> Phase {
        self.facts.verdict = Some(verdict);
        self.status.update(&self.facts, Timestamp::now());
        self.reporter.phase(&self.status, self.facts.operation.clone());
        self.status.phase()
    }

    /// Stores that the cluster is not ready, because the user has stopped it.
    pub async fn record_stop(&mut self) -> Result<()> {
        self.facts.changes = vec![ClusterChange::of_cluster(ChangeKind::Start)];
        self.conclude(Some(Err(Error::new(Class::NotReady, "the cluster is stopped")))).await.map(drop)
    }

    pub async fn begin_deletion(&mut self) -> Result<()> {
        (self.facts.is_deleting, self.is_quiet) = (true, self.stored.is_blank());
        self.publish().await
    }

    pub async fn erase(&mut self) -> Result<()> {
        self.store.erase().await
    }

    async fn observe(&mut self, provider: &mut dyn Provider) -> Result<Observation> {
        self.facts.is_fresh = false;
        let seen = provider.observe().await?;
        if seen.outage.is_none() {
            self.is_quiet &= seen.changes.is_empty() && seen.busy.is_none();
            self.facts.is_new |= !seen.exists;
            self.status.identity =
                self.identity.clone().filter(|_| seen.exists).or(self.status.identity.take());
            (self.facts.exists, self.facts.changes, self.facts.operation) =
                (seen.exists, seen.changes.clone(), seen.busy.clone());
        }
        Ok(seen)
    }

    async fn agree(&mut self, changes: &[ClusterChange], approval: &dyn Approval) -> Result<()> {
        let removals: Vec<ClusterChange> = changes
            .iter()
            .filter(|change| change.kind == ChangeKind::Remove && !self.agreed.contains(change))
            .cloned()
            .collect();
        if !removals.is_empty() {
            approval
                .to(removals.iter().map(ClusterChange::to_string).collect::<Vec<_>>().join(", and "))
                .await?;
        }
        self.agreed.extend(removals);
        Ok(())
    }

    /// Returns whether it is known to have been made.
    async fn make(
        &mut self,
        provider: &mut dyn Provider,
        change: &ClusterChange,
        deadline: Instant,
    ) -> Result<bool> {
        self.status.identity = self.identity.clone().or(self.status.identity.take());
        let operation = |handle: Option<String>| Some(Operation { change: change.to_string(), handle });
        (self.status.operation, self.facts.operation, self.doing) =
            (operation(None), Some(change.to_string()), format!("trying to {change}"));
        self.publish().await?;
        let had_changed = std::mem::replace(&mut self.has_changed, true);
        let started = provider.start(change, deadline).await;
        // A creation that was refused binds the file to no address.
        self.status.identity.take_if(|identity| {
            started.is_err() && change.kind == ChangeKind::Create && !identity.id.is_empty()
        });
        match started.inspect_err(|error| self.has_changed = had_changed || error.class != Class::Input)? {
            Started::Finished => {}
            Started::Deferred(why) => {
                self.say(format!("waiting to {change}, since {why}"));
                return Ok(false);
            }
            Started::Running(handle) => {
                self.status.operation = operation(Some(handle.clone()));
                self.publish().await?;
                if let Some(error) = self.follow(provider, &handle).await? {
                    (self.status.operation, self.facts.operation) = (None, None);
                    return Err(error.about(&format!("could not {change}")));
                }
            }
        }
        Ok(true)
    }

    /// Returns the operation's own failure.
    async fn follow(&mut self, provider: &mut dyn Provider, handle: &str) -> Result<Option<Error>> {
        let mut pauses = Pauses(FIRST_PAUSE);
        loop {
            match provider.poll(handle).await? {
                Progress::Running(state) => self.say(format!(
                    "waiting to {}: {state}",
                    self.facts.operation.as_deref().unwrap_or_default()
                )),
                Progress::Ended => return Ok(None),
                Progress::Failed(error) => return Ok(Some(error)),
            }
            pauses.next().await;
        }
    }

    fn say(&mut self, doing: String) {
        if self.doing != doing {
            self.reporter.note(&doing);
            self.doing = doing;
        }
    }

    async fn publish(&mut self) -> Result<()> {
        if self.is_quiet {
            return Ok(());
        }
        self.status.update(&self.facts, Timestamp::now());
        // Bad input for a cluster that never was leaves no trace on this machine.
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
