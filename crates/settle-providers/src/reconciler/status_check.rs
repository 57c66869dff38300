//! Derives a cluster's present status for `settle status`, without changing the cluster or its stored status.

use jiff::Timestamp;
use settle_core::{
    Class, Error, Result,
    phase::{Facts, Operation, Phase},
};

use super::Reconciler;
use crate::provider::{Observation, Progress, Provider};

impl Reconciler {
    /// Observes the cluster for a status check, and stores nothing. `is_in_use` says whether another run
    /// holds the cluster's lock.
    ///
    /// Returns the reason why the cluster is not ready, or `None` if its provider knows of none.
    pub async fn check_status(
        &mut self,
        digest: &str,
        provider: &mut dyn Provider,
        is_in_use: bool,
    ) -> Result<Option<Error>> {
        let stored = self.store.load().await?;
        self.status = stored.clone();
        self.set_digest(digest);
        let is_other_run_active =
            is_in_use && matches!(stored.phase(), Phase::Creating | Phase::Updating | Phase::Deleting);
        let in_flight = match &stored.operation {
            _ if is_other_run_active => Some(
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
            is_deleting: is_other_run_active && stored.phase() == Phase::Deleting,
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
        let mut error = Error::new(Class::NotReady, why);
        if !is_other_run_active && !self.facts.changes.is_empty() {
            error = error.hint("run `settle up`");
        }
        Ok(Some(error))
    }

    /// Reports the status that follows from the last [`Self::check_status`] and this verdict, and returns its phase.
    /// It stores nothing.
    pub fn report_status(&mut self, verdict: Result<()>) -> Phase {
        self.facts.verdict = Some(verdict);
        self.status.update(&self.facts, Timestamp::now());
        self.reporter.phase(&self.status, self.facts.operation.clone());
        self.status.phase()
    }
}
