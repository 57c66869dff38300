//! The rollback of `--rollback-on-failure`.

use settle_core::{Class, Error};
use settle_kube::StoredHistory;

use super::restoration::Restoration;
use crate::{
    apply_run::apply_and_record,
    guard::RunGuard,
    options::{AbortCheck, ApplyOptions, RollbackOptions, RunContext, RunOptions},
};

/// Goes back to the last revision that was ready, after a run has failed with `error` while `guard` held the set's lease.
/// Returns that error, with a word on how the rollback has ended.
pub(crate) async fn after_failure(
    context: RunContext<'_>,
    guard: &RunGuard<'_>,
    base: RunOptions,
    failed: &ApplyOptions,
    mut error: Error,
    abort: AbortCheck<'_>,
) -> Error {
    let RunContext { client, reporter, .. } = context;
    let rollback = &RollbackOptions::after_failure_of(failed);
    let Some(set) = &base.set.clone() else { return not_rolled_back(error, "only a set has a history") };
    let history = match context.bound_requests(StoredHistory::load(client, set)).await {
        Ok(history) => history,
        Err(cause) => return not_rolled_back(error, &cause.message),
    };
    let revisions = history.revisions();
    if revisions.latest_of(&rollback.only).is_some_and(|latest| latest.was_ready(&rollback.only)) {
        return not_rolled_back(error, "this run has changed nothing");
    }
    let Some(target) = revisions.last_ready(&rollback.only) else {
        return not_rolled_back(error, "no revision has been ready").details(revisions.unrecorded_past());
    };

    let number = target.number;
    reporter.note(format!("the run has failed: {}", error.message));
    reporter.rollback(number);
    let run = async {
        let read = Restoration::read(context, set, &history, target, base, rollback);
        let Restoration { options, apply } = context.bound_requests(read).await?;
        apply_and_record(context, guard, options, &apply, abort).await?.outcome
    };
    // The class `Input` promises that nothing was changed.
    if error.class == Class::Input {
        error.class = Class::Failed;
    }
    match run.await {
        Ok(()) => {
            // Such a command would show the objects as they are now, and not as they failed.
            error.hint.take_if(|hint| hint.starts_with("kubectl "));
            error.details([format!("rolled back to revision {number}, which is ready again")])
        }
        Err(failure) => {
            let heading = format!("the rollback to revision {number} has failed too: {}", failure.message);
            let problems =
                failure.problems.iter().map(|problem| format!("  {}: {}", problem.object, problem.reason));
            error.details([heading].into_iter().chain(problems)).hint("`settle rollback` tries again")
        }
    }
}

pub(crate) fn not_rolled_back(error: Error, reason: &str) -> Error {
    error.details([format!("nothing was rolled back: {reason}")])
}
