//! One reconcile of a Cluster resource, and the monitoring of its cluster that follows a successful one.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    Error, Json, Result,
    event::{Action, Event, Reporter},
};
use settle_engine::{CLEANUP_TIMEOUT, Interrupt};
use settle_kube::Backoff;
use settle_providers::Reconciler;
use tokio::time::{Instant, sleep};

use super::{context::Operator, names::phase_name, status_store::ResourceStatusStore};
use crate::{api, request::Converge};

/// A cluster that stays ready for less than this is requeued with backoff, because another controller is probably
/// undoing the operator's writes.
const MIN_READY_TIME: Duration = Duration::from_secs(10);

/// Returns the backoff between attempts on a resource that keeps failing.
pub(super) fn requeue_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), Duration::from_secs(150))
}

/// Says when a resource should be reconciled next.
#[derive(Debug)]
pub(super) enum Requeue {
    /// The reconcile was cancelled to let others run. It is queued again at once, and may run for longer next time.
    WithLongerTimeSlice,
    /// The cluster was ready for a good while, and has now drifted or is due for its periodic reconcile.
    Immediately,
    /// The reconcile has failed, or the cluster did not stay ready.
    AfterBackoff,
    /// There is nothing to do until the resource or one of its inputs changes.
    OnChange,
}

/// How a reconcile has ended, if not with an error.
enum Outcome {
    /// The cluster is ready, and should be monitored.
    Ready,
    /// The resource is being deleted, or a newer generation has replaced it.
    NothingToMonitor,
}

/// One attempt to make a cluster match one generation of its Cluster resource.
pub(super) struct Reconcile<'a> {
    pub(super) operator: &'a Operator,
    pub(super) resource: &'a Value,
    /// The same interrupt as the request has. Raising it cancels this attempt.
    pub(super) interrupt: &'a Interrupt,
}

impl Reconcile<'_> {
    /// Reconciles as soon as the concurrency limit allows, and then monitors the cluster for as long as it stays ready.
    /// The reconcile is cancelled if it outlasts `time_slice` while another one is waiting.
    pub(super) async fn run(&self, request: Result<Converge>, time_slice: Duration) -> Requeue {
        let Operator { metrics, concurrency_limit, .. } = self.operator;
        let outcome = {
            let _permit = concurrency_limit.acquire().await;
            let _in_flight = metrics.in_flight();
            let mut reconcile = Box::pin(metrics.measure(self.reconcile(&request)));
            tokio::select! {
                outcome = &mut reconcile => outcome,
                () = concurrency_limit.contended_after(time_slice) => {
                    cancel(reconcile, self.interrupt).await;
                    return Requeue::WithLongerTimeSlice;
                }
            }
        };
        match (outcome, request) {
            (Ok(Outcome::Ready), Ok(request)) => self.monitor(&request).await,
            (Ok(_), _) => Requeue::OnChange,
            (Err(error), _) => {
                log_error(self.operator, self.resource, &error);
                Requeue::AfterBackoff
            }
        }
    }

    /// Brings the cluster up, or takes it down if the resource is being deleted under `deletionPolicy: Delete`. It keeps
    /// the resource's finalizer and status up to date on the way.
    async fn reconcile(&self, request: &Result<Converge>) -> Result<Outcome> {
        let Some(mut status_store) = ResourceStatusStore::open(&self.operator.client, self.resource).await?
        else {
            return Ok(Outcome::NothingToMonitor);
        };
        let has_delete_policy = self.resource["spec"]["deletionPolicy"] == "Delete";
        let is_terminating = self.resource.is_terminating();
        if !is_terminating {
            status_store.set_finalizer(has_delete_policy).await?;
        } else if !has_delete_policy {
            status_store.set_finalizer(false).await?;
            return Ok(Outcome::NothingToMonitor);
        }

        let reporter = resource_reporter(self.operator, self.resource);
        let mut reconciler = Reconciler::open(Box::new(status_store), &reporter).await?;
        if is_terminating {
            reconciler.begin_deletion().await?;
            take_down(request, reconciler, &reporter).await?;
            Ok(Outcome::NothingToMonitor)
        } else {
            bring_up(request, reconciler, &reporter).await?;
            Ok(Outcome::Ready)
        }
    }

    /// Watches a ready cluster until it stops being ready, which is recorded in the status, or the request times out.
    async fn monitor(&self, request: &Converge) -> Requeue {
        let started = Instant::now();
        if let Err(cause) = Box::pin(api::cluster::monitor(request, &Reporter::silent())).await
            && let Err(error) = self.mark_degraded(cause).await
        {
            log_error(self.operator, self.resource, &error);
        }
        if started.elapsed() < MIN_READY_TIME { Requeue::AfterBackoff } else { Requeue::Immediately }
    }

    async fn mark_degraded(&self, cause: Error) -> Result<()> {
        match open_reconciler(self.operator, self.resource).await? {
            Some(mut reconciler) => reconciler.mark_degraded(cause).await,
            None => Ok(()),
        }
    }
}

/// Raises `interrupt`, and keeps polling `work` for a limited time so that it can release its cluster's Lease.
pub(super) async fn cancel(work: impl Future, interrupt: &Interrupt) {
    tokio::select! {
        _ = work => {}
        () = interrupt.raise() => {}
        () = sleep(CLEANUP_TIMEOUT * 2) => {}
    }
}

/// Does what `settle up` does. The outcome goes into the resource's status, even if the request could not be built.
async fn bring_up(request: &Result<Converge>, mut reconciler: Reconciler, reporter: &Reporter) -> Result<()> {
    match request {
        Ok(request) => {
            api::cluster::up(request, Some(reconciler), reporter).await?;
            Ok(())
        }
        Err(error) => {
            reconciler.conclude(Some(Err(error.clone()))).await?;
            Err(error.clone())
        }
    }
}

/// Does what `settle down` does. A failure goes into the resource's status, with a hint on how to release the resource.
async fn take_down(request: &Result<Converge>, reconciler: Reconciler, reporter: &Reporter) -> Result<()> {
    let mut reconciler = Some(reconciler);
    let outcome = match request {
        Ok(request) => api::cluster::down(request, &mut reconciler, reporter).await,
        Err(error) => Err(error.clone()),
    };
    if let Err(error) = &outcome
        && let Some(mut reconciler) = reconciler
    {
        let error = error.clone().maybe_hint(Some("`deletionPolicy: Orphan` lets it go as it is".into()));
        reconciler.conclude(Some(Err(error))).await?;
    }
    outcome
}

/// Returns a reconciler that writes to the resource's status, or `None` if this generation of the resource is gone.
async fn open_reconciler(operator: &Operator, resource: &Value) -> Result<Option<Reconciler>> {
    let Some(status_store) = ResourceStatusStore::open(&operator.client, resource).await? else {
        return Ok(None);
    };
    let reconciler = Reconciler::open(Box::new(status_store), &resource_reporter(operator, resource)).await?;
    Ok(Some(reconciler))
}

/// Returns `namespace/name`, with which each log line about a resource begins.
fn log_prefix(resource: &Value) -> String {
    format!("{}/{}", resource.namespace(), resource.name())
}

fn log_error(operator: &Operator, resource: &Value, error: &Error) {
    operator.reporter.note(format!("{}: {error}", log_prefix(resource)));
}

/// Returns a reporter that writes a run's warnings, phases and changes to objects to the operator's log, under the
/// resource's name. It drops all other events.
fn resource_reporter(operator: &Operator, resource: &Value) -> Reporter {
    let log = operator.reporter.clone();
    let prefix = log_prefix(resource);
    Reporter::new(move |event| match event {
        Event::Warning { message, .. } => log.warn(format!("{prefix}: {message}")),
        Event::Phase { phase, operation, .. } => {
            let operation = operation.as_deref().unwrap_or_default();
            log.note(format!("{prefix}: {} {operation}", phase_name(*phase)).trim_end());
        }
        Event::Object { object, action, reason, .. } => {
            let verb = match action {
                Action::Created => "Created",
                Action::Updated => "Updated",
                Action::Deleted => "Deleted",
                Action::Kept => "Kept",
                _ => return,
            };
            log.note(format!("{prefix}: {verb} {object} {reason}").trim_end());
        }
        _ => {}
    })
}
