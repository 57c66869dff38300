//! Builds the error for a run that ends without everything being ready.

use std::collections::HashSet;

use settle_core::{
    Class, Error, ObjectId, Problem,
    text::{self, count},
    verdict::{State, Verdict},
};
use settle_kube::ApiError;

use super::machine::{Run, StopReason};
use crate::options::{Deadline, RunMode, Waiver};

/// What the client knows about trouble with the API server.
#[derive(Default)]
pub(crate) struct ApiTrouble {
    /// What is wrong with the API server right now.
    pub(crate) outage: Option<String>,
    /// The latest error for which a request was repeated.
    pub(crate) last_error: Option<ApiError>,
}

/// Returns the error for a run that has stopped. Its problems do not have their causes yet; the diagnoser adds those.
pub(crate) fn describe_failure(
    run: &Run,
    reason: &StopReason,
    deadline: Deadline,
    trouble: &ApiTrouble,
) -> Error {
    let view = &run.evaluator.view;
    if let Some(error) = run.waiter.selector_error(view) {
        return error;
    }
    warn_of_unmatched_flags(run);

    // A run that ran out of time or only looked reports all that is not ready. Otherwise it reports only what failed.
    let reports_everything = matches!(reason, StopReason::Deadline | StopReason::StatusTaken);
    let cluster = run.cluster.as_ref().filter(|cluster| reports_everything || cluster.has_failed());
    let mut problems = object_problems(run, reason, trouble);

    let mut causes: Vec<String> = Vec::new();
    if reports_everything {
        causes.extend(trouble.outage.clone());
    }
    if !problems.is_empty() {
        let total = run.applier.progress().manifests().len() + run.waiter.len() + run.checks.len();
        causes.push(format!("{} of {}", problems.len(), count(total, "object")));
    }
    causes.extend(cluster.and_then(|cluster| cluster.shortfall()).map(str::to_owned));
    let cause = if !causes.is_empty() {
        causes.remove(0)
    } else if run.window.is_running() {
        format!("it had not yet been stable for {}", text::duration(run.window.length))
    } else {
        "the cluster could not be observed".to_owned()
    };

    let mut error = match reason {
        StopReason::Deadline => deadline.missed(&cause),
        StopReason::StatusTaken if run.has_failed() => Error::failed(format!("not ready: {cause}")),
        StopReason::StatusTaken => Error::new(Class::NotReady, format!("not ready: {cause}")),
        StopReason::Failed if problems.is_empty() => {
            Error::failed(format!("cannot check the cluster: {cause}"))
        }
        StopReason::Failed => Error::failed(format!("{cause} failed")),
        StopReason::Unrecoverable(id) => {
            let reason = problems.first().map(|problem| problem.reason.as_str()).unwrap_or_default();
            run.reporter.verdict(id, State::Failed, reason, true);
            Error::failed(format!("{cause} cannot become ready"))
        }
    };
    if let Some(cluster) = cluster {
        problems.extend(cluster.problems(view));
    }
    error.hint = problems.first().and_then(|problem| run.applier.progress().hint_for(&problem.object));
    error.details = causes;
    error.problems = problems;
    error
}

/// Returns the problems of the plan's objects and of the targets, as far as they explain why the run has stopped.
fn object_problems(run: &Run, reason: &StopReason, trouble: &ApiTrouble) -> Vec<Problem> {
    let view = &run.evaluator.view;
    let mut problems = run.applier.progress().problems(view, trouble.last_error.as_ref());
    problems.extend(run.waiter.problems(view));
    problems.extend(run.checks.problems());

    let with_verdict = |is_wanted: fn(&Verdict) -> bool| -> HashSet<&ObjectId> {
        run.verdicts().filter(|(_, verdict)| is_wanted(verdict)).map(|(id, _)| id).collect()
    };
    let to_blame = match reason {
        StopReason::Failed => with_verdict(|verdict| verdict.state == State::Failed),
        StopReason::Unrecoverable(id) => HashSet::from([id]),
        // Monitoring ends at the first bad verdict, when other objects may not have been listed yet.
        StopReason::StatusTaken if run.mode == RunMode::Monitor => {
            with_verdict(|verdict| !verdict.state.passes())
        }
        StopReason::StatusTaken | StopReason::Deadline => return problems,
    };
    problems.retain(|problem| to_blame.contains(&problem.object));
    problems
}

/// Warns of a `--waive` or a `--skip-webhook` that has matched nothing. A misspelt name would otherwise look like a flag
/// that does not work.
fn warn_of_unmatched_flags(run: &Run) {
    // A waiver may be meant for a node or for something in `kube-system`, whose verdicts are not among these.
    if run.cluster.is_none() {
        for Waiver { kind, name } in &run.policy.waivers {
            if !run.verdicts().any(|(id, verdict)| id.name == *name && verdict.is_waived) {
                run.reporter.warn(format!("--waive {kind}/{name} has matched no object"));
            }
        }
    }
    for name in run.evaluator.prober.unmatched_skips(&run.evaluator.view, run.applier.progress().manifests())
    {
        run.reporter.warn(format!("--skip-webhook {name} has matched no webhook"));
    }
}
