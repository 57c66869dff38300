//! An apply from its start to its end: it prepares, records its intent, runs, prunes, and records its outcome.

use futures::FutureExt;
use settle_core::{Error, Result};
use settle_kube::StoredInventory;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    diff::{DiffKind, check_reviewed},
    errands::ErrandRunner,
    guard::RunGuard,
    history::{ChangeLog, Ending, Historian},
    options::{AbortCheck, ApplyOptions, Deadline, RunContext, RunError, RunOptions},
    pacing::{TICK, WIND_DOWN_TIMEOUT},
    prepare::{Prepared, prepare_to_apply},
    prune,
};

/// The end of a run that was not refused, and so may have changed the cluster.
pub(crate) struct Attempt {
    pub(crate) outcome: Result<()>,
    /// It has changed objects, and the set's history does not show that.
    pub(crate) is_missing_from_history: bool,
}

/// Applies a bundle, prunes what has left its set, and adds the run to that set's history. It returns an error if the run
/// does not get as far as its first write.
pub(crate) async fn apply_and_record(
    context: RunContext<'_>,
    guard: &RunGuard<'_>,
    options: RunOptions,
    apply: &ApplyOptions,
    abort: AbortCheck<'_>,
) -> Result<Attempt, RunError> {
    let changes = ChangeLog::default();
    let mut context = RunContext { reporter: &changes.observe(context.reporter), ..context };
    let mut prepared = unless_aborted(prepare(context, guard, options, apply), abort).await?;
    if let (Some(historian), Some(changing)) = (&mut prepared.historian, &prepared.changing) {
        let objects = prepared.event_loop.run.applier.progress().manifests();
        let stored =
            context.bound_requests(historian.begin(context.client, objects, changing).map(Ok)).await?;
        if let (Err(error), Some(_)) = (stored, apply.rollback_timeout) {
            context
                .reporter
                .warn(format!("without a history, a failure cannot be rolled back: {}", error.message));
        }
    }

    let outcome = apply_and_prune(context, guard, &mut prepared, apply, abort).await;

    let run = &prepared.event_loop.run;
    if outcome.is_ok()
        && let Some(chain) = run.applier.slowest_chain()
    {
        context.reporter.chain(chain);
    }
    if let Some(historian) = &mut prepared.historian {
        if outcome.is_err() {
            context.deadline = Deadline::after(WIND_DOWN_TIMEOUT);
        }
        let ending = Ending {
            error: outcome.as_ref().err(),
            has_waited: run.mode.needs_readiness(),
            changes: changes.take(),
            has_open_writes: outcome.is_err() && run.applier.has_writes_in_flight(),
        };
        historian.finish(context, run.applier.progress().manifests(), ending).await;
    }
    let is_missing_from_history = prepared.historian.as_ref().is_some_and(Historian::has_missed_changes);
    Ok(Attempt { outcome, is_missing_from_history })
}

/// Prepares the run. If its changes were reviewed, it first makes sure that they are still the same.
async fn prepare<'a>(
    context: RunContext<'a>,
    guard: &RunGuard<'_>,
    options: RunOptions,
    apply: &ApplyOptions,
) -> Result<Prepared<'a>, RunError> {
    let Some(reviewed) = &apply.reviewed else {
        return prepare_to_apply(context, guard, options, apply).await;
    };
    // With the lease, no other run can come between the check and the writes. A new set may have no namespace for one yet.
    if let Some(set) = &options.set
        && context.bound_requests(StoredInventory::load(context.client, set)).await?.exists()
    {
        guard.lock(set).await?;
    }
    check_reviewed(context, &options, apply, reviewed).await?;
    let mut prepared = prepare_to_apply(context, guard, options, apply).await?;
    let kept = reviewed.iter().filter(|change| change.action == DiffKind::Keep.name());
    prepared.decider.options.promised_to_stay = kept.map(|change| change.id.clone()).collect();
    Ok(prepared)
}

async fn apply_and_prune(
    context: RunContext<'_>,
    guard: &RunGuard<'_>,
    prepared: &mut Prepared<'_>,
    apply: &ApplyOptions,
    abort: AbortCheck<'_>,
) -> Result<()> {
    let Prepared { event_loop, errands, inventory, to_prune, leaving, recorder, decider, .. } = prepared;
    context.bound_requests(recorder.begin(context.client)).await?;
    let run = async {
        if apply.wait {
            event_loop.until_ready_and_routed(abort).await
        } else {
            event_loop.until_ready(abort).await
        }
    };
    let outcome =
        ErrandRunner { errands, decider, inventory: inventory.as_mut(), to_prune }.beside(run).await;
    let Some(inventory) = inventory else { return outcome };

    let applier = &mut event_loop.run.applier;
    let spent_hooks = applier.retire_hooks(outcome.is_ok(), Instant::now());
    let progress = applier.progress();
    // The true scope of a kind that was new is known only now.
    for id in progress.ids() {
        decider.options.wanted.add_id(id);
    }
    for id in &spent_hooks {
        decider.options.wanted.remove(id);
    }
    decider.discovery = event_loop.run.evaluator.view.discovery.clone();
    let record_progress = inventory.update(|inventory| progress.record_in(inventory));
    if let Err(error) = outcome {
        // The run's own error matters more than one in cleaning up after it.
        let _ = timeout(WIND_DOWN_TIMEOUT, record_progress).await;
        let _ = timeout(WIND_DOWN_TIMEOUT, recorder.fail(context, &error, |addon| progress.of_addon(addon)))
            .await;
        let _ = timeout(WIND_DOWN_TIMEOUT, inventory.update(|inventory| recorder.record_in(inventory))).await;
        decider.context.deadline = Deadline::after(WIND_DOWN_TIMEOUT);
        let _ = timeout(WIND_DOWN_TIMEOUT, prune::prune(decider, guard, inventory, &spent_hooks, &[])).await;
        return Err(error);
    }
    context.bound_requests(record_progress).await?;

    // What is old goes only once what is new works, and that must still work afterwards.
    to_prune.extend(spent_hooks);
    if !to_prune.is_empty() || !leaving.is_empty() {
        prune::prune(decider, guard, inventory, to_prune, leaving).await?;
        event_loop.until_ready(abort).await?;
    }
    context.bound_requests(recorder.finish(context)).await?;
    context.bound_requests(inventory.update(|inventory| recorder.record_in(inventory))).await
}

/// Runs `work`, unless `abort` returns an error first.
pub(crate) async fn unless_aborted<T, E: From<Error>>(
    work: impl Future<Output = Result<T, E>>,
    abort: AbortCheck<'_>,
) -> Result<T, E> {
    let aborted = async {
        loop {
            match abort() {
                Some(error) => return error,
                None => sleep(TICK).await,
            }
        }
    };
    tokio::select! {
        outcome = Box::pin(work) => outcome,
        error = aborted => Err(error.into()),
    }
}
