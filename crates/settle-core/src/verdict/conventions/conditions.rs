//! Reads lists of conditions.

use serde_json::Value;

use super::{
    Evidence,
    words::{self, Tone},
};
use crate::{
    Json,
    verdict::{UNOBSERVED, explain, is_stale},
};

/// Types that speak for the whole object, most telling first.
const SUMMARIES: [&str; 6] = ["Ready", "Available", "Healthy", "Succeeded", "Completed", "Complete"];

/// Types that say whether the latest spec took effect. `Ready` can stay true from an earlier one.
const UPTAKE: [&str; 8] =
    ["Synced", "Reconciled", "Accepted", "Applied", "Installed", "Healthy", "UpToDate", "ResolvedRefs"];

/// A summary in a part of the status, such as one of a route's parents, cannot vouch for the whole.
pub(super) fn read(object: &Value, list: &Value, is_whole: bool, evidence: &mut Evidence) {
    let conditions = list.items();
    if list.is_array() && conditions.is_empty() && !is_whole {
        evidence.doubts("no conditions yet".into());
    }
    // Some controllers append to the list as to a log, so the last of each type counts.
    let latest = |name: &str| conditions.iter().rfind(|c| c["type"].text().eq_ignore_ascii_case(name));
    let summary = SUMMARIES.into_iter().find_map(latest);
    if let Some(summary) = summary {
        match truth(summary) {
            _ if is_stale(object, summary) => evidence.against(UNOBSERVED),
            // To some controllers a run that failed is complete too.
            Some(true)
                if summary["type"].text().starts_with("Complete")
                    && words::is_trouble(summary["reason"].text()) =>
            {
                evidence.against(explain(summary))
            }
            Some(true) if is_whole => evidence.vouches(explain(summary)),
            Some(true) => evidence.supports(explain(summary)),
            _ => evidence.against(explain(summary)),
        }
    }
    let mut seen = std::collections::HashSet::new();
    for condition in conditions.iter().rev().filter(|condition| seen.insert(condition["type"].text())) {
        let name = condition["type"].text();
        if ["Info", "Warning"].contains(&condition["severity"].text()) && summary.is_some() {
            continue;
        }
        let reason = condition["reason"].text();
        let opening = words::split(condition["message"].text()).into_iter().next().unwrap_or_default();
        let matters = summary.is_none() || UPTAKE.contains(&name);
        match (polarity(name), truth(condition)) {
            (Some(Tone::Good), _) if !matters => {}
            (Some(Tone::Good), _) if is_stale(object, condition) => evidence.against(UNOBSERVED),
            // Operators built on Ansible are `Running` while they reconcile.
            (Some(Tone::Good), Some(true))
                if name == "Running" && reason == name && opening.ends_with("ing") =>
            {
                evidence.doubts(explain(condition));
            }
            (Some(Tone::Good), Some(true)) => evidence.supports(explain(condition)),
            (Some(Tone::Good), _) => evidence.against(explain(condition)),
            // A Deployment's `Progressing` stays true after its rollout, and many operators copy that.
            (Some(Tone::Busy), Some(true)) if name == "Progressing" && is_finished(reason) => {}
            (Some(Tone::Busy), Some(false)) if name == "Progressing" && words::is_trouble(reason) => {
                evidence.against(explain(condition));
            }
            (Some(Tone::Bad), Some(true)) if name.contains("Warning") => evidence.doubts(explain(condition)),
            (Some(Tone::Busy | Tone::Bad), Some(true)) => evidence.against(explain(condition)),
            (Some(Tone::Busy) | None, Some(false)) if words::is_trouble(reason) => {
                evidence.doubts(explain(condition))
            }
            _ => {}
        }
    }
}

fn is_finished(reason: &str) -> bool {
    let finishes =
        |word: &String| words::has("available complete completed succeeded success ready done", word);
    words::tone(reason) == Some(Tone::Good) && words::split(reason).iter().any(finishes)
}

/// What it means when a condition of this type is true.
fn polarity(name: &str) -> Option<Tone> {
    let name = name.rsplit('/').next().unwrap_or(name);
    let last = words::split(name).last().and_then(|word| words::of_word(word));
    match words::tone(name) {
        // In `ScalingActive` the first word is only the subject.
        Some(Tone::Busy) if last == Some(Tone::Good) => last,
        // As a phase it is a step on the way, and as a condition a step achieved.
        Some(Tone::Busy) if name.ends_with("Scheduled") => None,
        tone => tone,
    }
}

/// A condition with no status holds by being listed.
fn truth(condition: &Value) -> Option<bool> {
    match &condition["status"] {
        Value::Null => Some(true),
        Value::Bool(flag) => Some(*flag),
        status => status.text().to_ascii_lowercase().parse().ok(),
    }
}
