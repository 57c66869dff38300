//! Refuses a run that would no longer do what was reviewed.

use std::collections::HashMap;

use settle_core::{
    Error, ObjectId, Problem, Result, chart::Release, event::Reporter, saved_plan::ReviewedChange,
    text::count,
};

use super::{
    differ::diff,
    object_diff::{DiffKind, ObjectDiff},
    options::DiffOptions,
};
use crate::options::{ApplyOptions, RunContext, RunError, RunOptions};

/// Plans the run anew, and fails unless each of its changes is among those that were `reviewed`. A reviewed change that has
/// been made already is no obstacle, so a run that was cut short can be repeated.
pub(crate) async fn check_reviewed(
    context: RunContext<'_>,
    options: &RunOptions,
    apply: &ApplyOptions,
    reviewed: &[ReviewedChange],
) -> Result<(), RunError> {
    // The plan has given its warnings, and the run will give them again.
    let context = RunContext { reporter: &Reporter::silent(), ..context };
    let diff_options = DiffOptions::of_run(options, apply);
    let replan = async { Ok(diff(context, options.bundle.clone(), &diff_options).await) };
    let now = context.bound_requests(replan).await??;

    let reviewed: HashMap<&ObjectId, &ReviewedChange> =
        reviewed.iter().map(|change| (&change.id, change)).collect();
    let problem = |diff: &ObjectDiff| {
        let mut reason = departure(diff, reviewed.get(&diff.id).copied())?;
        let is_its_record =
            |release: &&Release| ObjectDiff::of_record(release).is_some_and(|record| record.id == diff.id);
        if let Some(release) = now.plan.releases.values().find(is_its_record) {
            reason = format!("the {} has had another revision since the plan was made", release.id);
        }
        let location = diff.step.map(|step| now.plan.objects[step].location.clone());
        Some(Problem::new(diff.id.clone(), location, reason))
    };
    let problems: Vec<Problem> = now.objects.iter().filter_map(problem).collect();
    Ok(Error::input(format!(
        "the plan is out of date for {}; nothing was changed",
        count(problems.len(), "object")
    ))
    .hint(if apply.rollback_to.is_some() {
        "run the rollback again"
    } else {
        "make a new plan, and review that"
    })
    .unless_empty(problems)?)
}

/// Says how what would happen to an object now differs from what was reviewed, if it does.
fn departure(now: &ObjectDiff, reviewed: Option<&ReviewedChange>) -> Option<String> {
    let action = now.kind.name();
    let why = if now.reason.is_empty() { String::new() } else { format!(" ({})", now.reason) };
    match (now.kind, reviewed) {
        (DiffKind::Unchanged, _) | (DiffKind::Keep, None) => None,
        (_, None) => Some(format!("the plan has no change to it, and the run would now {action} it{why}")),
        (_, Some(reviewed)) if reviewed.action != action => {
            Some(format!("the plan was to {} it, and the run would now {action} it{why}", reviewed.action))
        }
        (DiffKind::Keep, Some(_)) => None,
        (_, Some(reviewed)) => (reviewed.basis != now.basis)
            .then(|| format!("it has changed since the plan to {action} it was made")),
    }
}
