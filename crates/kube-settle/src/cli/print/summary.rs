//! The last line of a run's text output, such as `Ready in 4.2s: 3 created, 0 updated, 11 unchanged`.

use std::time::Duration;

use settle_core::{
    event::Summary,
    text::{count, duration},
    verdict::State,
};

use super::{options::Conclusion, run_state::RunState};

/// Returns the line that ends a successful run, or `None` for a command that prints a result of its own.
pub(super) fn after_success(
    summary: &Summary,
    conclusion: Conclusion,
    state: &RunState,
    elapsed: Duration,
) -> Option<String> {
    let (word, mut details) = match conclusion {
        Conclusion::None | Conclusion::Status | Conclusion::TextPlan => return None,
        Conclusion::Waited => match state.verdicts.get(&None) {
            Some(cluster) => ("Ready", cluster.reason.clone()),
            None => ("Ready", count(state.verdicts.len(), "object")),
        },
        Conclusion::Ready => ("Ready", writes(summary)),
        Conclusion::RolledBack => ("Rolled back", writes(summary)),
        Conclusion::Tested => ("Passed", count(state.verdicts.len(), "test hook")),
        Conclusion::Provisioned => ("Provisioned", format!("ran {}", count(state.steps_run, "step"))),
        // A run that prunes has waited first, whatever its flags say.
        Conclusion::Applied if summary.deleted > 0 => ("Applied", writes(summary)),
        Conclusion::Applied => ("Applied", format!("{}; did not wait", writes(summary))),
        Conclusion::Deleted => ("Deleted", count(summary.deleted, "object")),
        Conclusion::Forgotten => ("Forgotten", "nothing was deleted".into()),
        Conclusion::Stopped => ("Stopped", String::new()),
        Conclusion::Loaded => ("Loaded", String::new()),
        Conclusion::Down if summary.deleted == 0 => ("Down", String::new()),
        Conclusion::Down => ("Down", format!("{} deleted", summary.deleted)),
    };
    let unverified = state.objects_in(State::Unverified);
    if unverified > 0 {
        details += &format!("; {unverified} unverified");
    }

    let mut line = format!("{} in {}", console::style(word).green().bold(), duration(elapsed));
    if !details.is_empty() {
        line += &format!(": {details}");
    }
    if summary.simulated {
        line += " (simulated nodes)";
    }
    Some(line + "\n")
}

/// Returns the line that follows an error and says what had been changed by then, or `None` if nothing had.
pub(super) fn after_failure(summary: &Summary, state: &RunState) -> Option<String> {
    if summary.created + summary.updated + summary.deleted == 0 {
        return None;
    }
    let when = if state.is_rolling_back { "the run and its rollback together" } else { "before that" };
    Some(format!("{when}: {}\n", writes(summary)))
}

fn writes(summary: &Summary) -> String {
    let Summary { created, updated, unchanged, deleted, .. } = summary;
    match (created + updated, deleted) {
        (0, 0) => format!("no writes, {unchanged} unchanged"),
        (_, 0) => format!("{created} created, {updated} updated, {unchanged} unchanged"),
        _ => format!("{created} created, {updated} updated, {unchanged} unchanged, {deleted} deleted"),
    }
}
