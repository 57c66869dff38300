//! Gathers evidence from a list of status conditions.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    evidence::Evidence,
    words::{self, Meaning},
};
use crate::{
    Json,
    verdict::status::{UNOBSERVED, explain, is_stale},
};

/// The condition types that sum up the whole object. The first of these that is present counts.
const SUMMARIES: [&str; 6] = ["Ready", "Available", "Healthy", "Succeeded", "Completed", "Complete"];

/// The condition types that say whether the latest spec took effect. They count even beside a summary, since
/// `Ready` can stay true from an earlier spec.
const SPEC_TOOK_EFFECT: [&str; 8] =
    ["Synced", "Reconciled", "Accepted", "Applied", "Installed", "Healthy", "UpToDate", "ResolvedRefs"];

/// Adds what the conditions in `list` show. Unless the list `is_top_level`, it belongs to a part of the
/// status, such as one of a route's parents, and its summary cannot speak for the whole object.
pub(super) fn read(object: &Value, list: &Value, is_top_level: bool, evidence: &mut Evidence) {
    let conditions = list.items();
    if list.is_array() && conditions.is_empty() && !is_top_level {
        evidence.weakly_against("no conditions yet".into());
    }
    // Some controllers append to the list as to a log, so the last of each type counts.
    let latest = |name: &str| conditions.iter().rfind(|c| c["type"].text().eq_ignore_ascii_case(name));
    let summary = SUMMARIES.into_iter().find_map(latest);
    if let Some(summary) = summary {
        match is_true(summary) {
            _ if is_stale(object, summary) => evidence.strongly_against(UNOBSERVED),
            // Some controllers also set `Complete` on a run that has failed.
            Some(true)
                if summary["type"].text().starts_with("Complete")
                    && words::is_trouble(summary["reason"].text()) =>
            {
                evidence.strongly_against(explain(summary))
            }
            Some(true) if is_top_level => evidence.strongly_for(explain(summary)),
            Some(true) => evidence.weakly_for(explain(summary)),
            _ => evidence.strongly_against(explain(summary)),
        }
    }
    let mut seen = HashSet::new();
    for condition in conditions.iter().rev() {
        if seen.insert(condition["type"].text()) {
            read_one(object, condition, summary.is_some(), evidence);
        }
    }
}

/// Adds what one condition shows, going by the words of its type. If the list has a summary, fewer conditions
/// count.
fn read_one(object: &Value, condition: &Value, has_summary: bool, evidence: &mut Evidence) {
    if has_summary && ["Info", "Warning"].contains(&condition["severity"].text()) {
        return;
    }
    let name = condition["type"].text();
    let reason = condition["reason"].text();
    let first_word = words::split(condition["message"].text()).into_iter().next().unwrap_or_default();
    let matters = !has_summary || SPEC_TOOK_EFFECT.contains(&name);
    match (meaning_when_true(name), is_true(condition)) {
        (Some(Meaning::Good), _) if !matters => {}
        (Some(Meaning::Good), _) if is_stale(object, condition) => evidence.strongly_against(UNOBSERVED),
        // Operators built on Ansible are `Running` while they reconcile.
        (Some(Meaning::Good), Some(true))
            if name == "Running" && reason == name && first_word.ends_with("ing") =>
        {
            evidence.weakly_against(explain(condition));
        }
        (Some(Meaning::Good), Some(true)) => evidence.weakly_for(explain(condition)),
        (Some(Meaning::Good), _) => evidence.strongly_against(explain(condition)),
        // A Deployment's `Progressing` stays true after its rollout, and many operators copy that.
        (Some(Meaning::InProgress), Some(true)) if name == "Progressing" && is_finished(reason) => {}
        (Some(Meaning::InProgress), Some(false)) if name == "Progressing" && words::is_trouble(reason) => {
            evidence.strongly_against(explain(condition));
        }
        (Some(Meaning::Bad), Some(true)) if name.contains("Warning") => {
            evidence.weakly_against(explain(condition))
        }
        (Some(Meaning::InProgress | Meaning::Bad), Some(true)) => {
            evidence.strongly_against(explain(condition))
        }
        (Some(Meaning::InProgress) | None, Some(false)) if words::is_trouble(reason) => {
            evidence.weakly_against(explain(condition))
        }
        _ => {}
    }
}

/// Returns true if the reason of a `Progressing` condition says that the rollout is over, as
/// `NewReplicaSetAvailable` does.
fn is_finished(reason: &str) -> bool {
    let finishes =
        |word: &String| words::has("available complete completed succeeded success ready done", word);
    words::meaning(reason) == Some(Meaning::Good) && words::split(reason).iter().any(finishes)
}

/// Returns what it means for an object that a condition of this type is true.
fn meaning_when_true(name: &str) -> Option<Meaning> {
    let name = name.rsplit('/').next().unwrap_or(name);
    let last = words::split(name).last().and_then(|word| words::meaning_of_word(word));
    match words::meaning(name) {
        // In a type such as `ScalingActive`, the first word only names the subject, and the last gives the meaning.
        Some(Meaning::InProgress) if last == Some(Meaning::Good) => last,
        // As a phase, `Scheduled` is a step on the way. As a condition it is a step achieved, and says nothing.
        Some(Meaning::InProgress) if name.ends_with("Scheduled") => None,
        meaning => meaning,
    }
}

/// Returns a condition's status as a boolean, or `None` for `Unknown`. A condition with no status counts as true.
fn is_true(condition: &Value) -> Option<bool> {
    match &condition["status"] {
        Value::Null => Some(true),
        Value::Bool(flag) => Some(*flag),
        status => status.text().to_ascii_lowercase().parse().ok(),
    }
}
