//! The rollback that a user asks for.

use settle_core::{Error, Result, event::Reporter, inventory::Set, kinds};
use settle_kube::{StoredHistory, StoredInventory};

use super::restoration::Restoration;
use crate::{
    apply_run::apply_and_record,
    diff::{self, Diff, DiffKind, DiffOptions},
    guard::RunGuard,
    options::{AbortCheck, Confirmation, RollbackOptions, RunContext, RunOptions},
};

/// Shows what a rollback would change, asks, and then makes those changes. `base` says what counts as ready.
pub(crate) async fn on_request(
    context: RunContext<'_>,
    guard: &RunGuard<'_>,
    set: &Set,
    base: RunOptions,
    rollback: &RollbackOptions,
    show: &(dyn Fn(&Diff) + Sync),
    abort: AbortCheck<'_>,
) -> Result<()> {
    let RunContext { client, reporter, .. } = context;
    if !context.bound_requests(StoredInventory::load(client, set)).await?.exists() {
        return Err(Error::input(format!("there is nothing to roll back: {} does not exist", set.parent)));
    }
    // Nobody is asked a question while the run holds the lease. It then checks that the changes are still the same.
    let is_confirmed = matches!(rollback.confirmation, Confirmation::Given);
    if is_confirmed {
        guard.lock(set).await?;
    }
    let plan = async {
        let history = StoredHistory::load(client, set).await?;
        let revisions = history.revisions();
        if revisions.all().is_empty() {
            return Err(no_history(set));
        }
        revisions.check_addons(&rollback.only)?;
        let target = match rollback.to {
            Some(number) => revisions.get(number)?,
            None => revisions.rollback_target(&rollback.only)?,
        };
        reporter.rollback(target.number);
        if !target.was_ready(&rollback.only) {
            reporter.warn(format!("revision {} has never been seen ready", target.number));
        }
        let run = Restoration::read(context, set, &history, target, base, rollback).await?;
        let quiet = RunContext { reporter: &Reporter::silent(), ..context };
        let diff_options = DiffOptions::of_run(&run.options, &run.apply);
        Ok((target.number, diff::diff(quiet, run.options.bundle.clone(), &diff_options).await?, run))
    };
    let (number, diff, Restoration { options, mut apply }) = context.bound_requests(plan).await?;
    warn_of_repeated_jobs(&diff, reporter);
    show(&diff);

    if !is_confirmed {
        if diff.has_changes() {
            let action = format!("roll {} back to revision {number} on {}", set.name(), client.server());
            context.deadline.bound("waiting for an answer", rollback.confirmation.confirm(action)).await?;
        }
        apply.reviewed = Some(diff.reviewed_changes());
    }
    drop(diff);
    apply_and_record(context, guard, options, &apply, abort).await?.outcome
}

fn no_history(set: &Set) -> Error {
    Error::input(format!("{} has no history, so there is nothing to roll back to", set.name()))
        .hint("a history starts at the set's next change, and the state before that cannot be rolled back to")
}

/// Warns of each Job that the rollback would start, unless it is a hook and so is meant for that.
fn warn_of_repeated_jobs(diff: &Diff, reporter: &Reporter) {
    for change in &diff.objects {
        let is_ordinary = change.step.is_some_and(|step| diff.plan.objects[step].hook.is_none());
        let is_started = matches!(change.kind, DiffKind::Create | DiffKind::Recreate);
        if change.id.kind.pair() == kinds::JOB && is_ordinary && is_started {
            reporter.warn(format!("{} will run again", change.id));
        }
    }
}
