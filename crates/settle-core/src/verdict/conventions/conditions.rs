//! Gathers evidence from a list of status conditions.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    evidence::{
        Evidence,
        Sign::{self, *},
    },
    kind_names,
    vocabulary::STARTING,
    words::{self, Meaning},
};
use crate::{
    Json,
    verdict::status::{UNOBSERVED, explain, is_stale},
};

/// The condition types that sum up the whole object. The first of these that is present counts.
const SUMMARIES: [&str; 6] = ["Ready", "Available", "Healthy", "Succeeded", "Completed", "Complete"];

/// The condition types that count even beside a summary. Most say whether the latest spec took effect, since
/// `Ready` can stay true from an earlier spec.
const ALWAYS_COUNT: &str = "Ready Available Healthy Synced Reconciled ReconcileSuccess Accepted Applied Installed \
    UpToDate ResolvedRefs Programmed Valid";

/// Reads one list of conditions.
pub(super) struct ConditionReader<'a> {
    pub(super) object: &'a Value,
    /// If this is false, the list belongs to a part of the status, such as one of a route's parents, and its summary
    /// cannot speak for the whole object.
    pub(super) is_top_level: bool,
    /// The type that the CRD shows as the object's readiness.
    pub(super) shown_as_ready: Option<&'a str>,
    /// Whether the object's spec pauses or stops it.
    pub(super) is_wanted_off: bool,
}

impl ConditionReader<'_> {
    /// Adds what the conditions in `list` show.
    pub(super) fn read(&self, list: &Value, evidence: &mut Evidence) {
        let conditions = list.items();
        if list.is_array() && conditions.is_empty() && !self.is_top_level {
            evidence.add(WeaklyAgainst, "no conditions yet");
        }
        // Some controllers append to the list as to a log, so the last of each type counts.
        let latest = |name: &str| conditions.iter().rfind(|c| c["type"].text().eq_ignore_ascii_case(name));
        let summary = self.shown_as_ready.into_iter().chain(SUMMARIES).find_map(latest);
        match summary {
            Some(summary) if is_stale(self.object, summary) => evidence.add(StronglyAgainst, UNOBSERVED),
            Some(summary) => evidence.add(self.sign_of_summary(summary), explain(summary)),
            None => {}
        }
        let mut seen = HashSet::new();
        for condition in conditions.iter().rev().filter(|condition| seen.insert(condition["type"].text())) {
            let meaning = meaning_when_true(condition["type"].text());
            if summary.is_some_and(|summary| is_outranked(condition, summary)) {
                // The summary of a part is weak evidence, so it does not excuse another kind of readiness beside it.
                let is_unready = condition["type"].text().ends_with("Ready")
                    && meaning == Some(Meaning::Good)
                    && is_true(condition) == Some(false);
                if is_unready && !self.is_top_level && !words::is_unused(condition["reason"].text()) {
                    evidence.add(WeaklyAgainst, explain(condition));
                }
                continue;
            }
            if meaning == Some(Meaning::Good) && is_stale(self.object, condition) {
                evidence.add(StronglyAgainst, UNOBSERVED);
            } else if let Some(sign) = self.sign_of(condition, meaning) {
                evidence.add(sign, explain(condition));
            }
        }
    }

    fn sign_of_summary(&self, summary: &Value) -> Sign {
        let reason = summary["reason"].text();
        // Some controllers set `Complete` on a run that has failed, or `Ready` while only a part works.
        let is_qualified = words::is_trouble(reason)
            && (summary["type"].text().starts_with("Complete")
                || words::mentions(reason, "partial partially degraded failed"));
        match is_true(summary) {
            Some(true) if is_qualified => StronglyAgainst,
            Some(true) if self.is_top_level => StronglyFor,
            Some(true) => WeaklyFor,
            _ => StronglyAgainst,
        }
    }

    /// Returns what a condition shows, given the `meaning` of its type.
    fn sign_of(&self, condition: &Value, meaning: Option<Meaning>) -> Option<Sign> {
        match is_true(condition) {
            Some(true) => self.sign_when_true(condition, meaning),
            state => sign_when_not_true(condition, meaning, state.is_none()),
        }
    }

    fn sign_when_true(&self, condition: &Value, meaning: Option<Meaning>) -> Option<Sign> {
        let (name, reason) = (condition["type"].text(), condition["reason"].text());
        let first_word = words::split(condition["message"].text()).into_iter().next().unwrap_or_default();
        match meaning {
            // Operators built on Ansible are `Running` while they reconcile.
            _ if name == "Running" && reason == name && first_word.ends_with("ing") => Some(WeaklyAgainst),
            _ if name == "Running" && kind_names::runs_to_completion(self.object) => Some(WeaklyAgainst),
            _ if words::is_offer(name) => None,
            Some(Meaning::Good) => Some(WeaklyFor),
            Some(Meaning::Off) if self.is_wanted_off => None,
            // A longer type, such as `BackupsSuspended`, is about one feature.
            Some(Meaning::Off) if words::terms(name).len() > 1 => Some(FaintlyAgainst),
            Some(Meaning::InProgress) if is_finished(name, reason) => None,
            Some(Meaning::InProgress) if !words::is_work(name) => Some(FaintlyAgainst),
            Some(Meaning::Bad) if name.contains("Warning") => Some(WeaklyAgainst),
            Some(Meaning::Off | Meaning::InProgress | Meaning::Bad) => Some(StronglyAgainst),
            Some(Meaning::Step) | None if words::is_trouble(reason) => Some(WeaklyAgainst),
            Some(Meaning::Step) | None => (words::is_work(reason)
                || words::is_trouble(condition["message"].text()))
            .then_some(FaintlyAgainst),
        }
    }
}

/// Returns what a condition shows that is false or, if `is_unknown`, neither true nor false.
fn sign_when_not_true(condition: &Value, meaning: Option<Meaning>, is_unknown: bool) -> Option<Sign> {
    let (name, reason) = (condition["type"].text(), condition["reason"].text());
    let is_optional = words::is_unused(reason) || reason == "AsExpected" || words::is_offer(name);
    match meaning {
        _ if is_optional && !words::has(ALWAYS_COUNT, name) => None,
        Some(Meaning::Good | Meaning::Step) => Some(StronglyAgainst),
        Some(Meaning::InProgress) if name == "Progressing" && !is_unknown && words::is_trouble(reason) => {
            Some(StronglyAgainst)
        }
        Some(Meaning::InProgress) if !is_unknown && words::is_trouble(reason) => Some(WeaklyAgainst),
        Some(Meaning::Off | Meaning::InProgress | Meaning::Bad) => is_unknown.then_some(FaintlyAgainst),
        None if words::is_trouble(reason) || words::is_work(reason) || condition["severity"] == "Error" => {
            Some(WeaklyAgainst)
        }
        // Most types name what should be true, so a false one is no good sign even if its name is not understood.
        None => Some(FaintlyAgainst),
    }
}

/// Returns the conditions of a status or of one of its parts. Some kinds keep them under another key, such as
/// `clusterConditions`.
pub(super) fn list_in(holder: &Value) -> &Value {
    let is_list = |(key, value): &(&String, &Value)| {
        key.ends_with("Conditions") && value.items().first().is_some_and(|first| first["type"].is_string())
    };
    let other = || holder.fields().find(is_list).map(|(_, list)| list);
    holder.get("conditions").or_else(other).unwrap_or(&Value::Null)
}

/// Returns true if a condition adds nothing to the summary of its list.
fn is_outranked(condition: &Value, summary: &Value) -> bool {
    let name = condition["type"].text();
    if ["Info", "Warning"].contains(&condition["severity"].text()) {
        return true;
    }
    match meaning_when_true(name) {
        Some(Meaning::Good | Meaning::Step) => !words::has(ALWAYS_COUNT, name),
        // A controller that keeps a log leaves `Initializing` true after it has added `Ready`.
        Some(Meaning::InProgress) if words::has(STARTING, &name.to_lowercase()) => {
            let times = condition["lastTransitionTime"].time().zip(summary["lastTransitionTime"].time());
            times.is_some_and(|(started, summed_up)| started < summed_up)
        }
        _ => false,
    }
}

/// Returns true if the reason of a condition about work in progress says that the work is over. A Deployment's
/// `Progressing` stays true after its rollout, with the reason `NewReplicaSetAvailable`, and many operators copy that.
fn is_finished(name: &str, reason: &str) -> bool {
    words::meaning(reason) == Some(Meaning::Good)
        && (words::mentions(reason, "complete completed succeeded success done finished")
            || (name == "Progressing" && words::mentions(reason, "available ready successful reconciled")))
}

/// Returns what it means for an object that a condition of this type is true.
fn meaning_when_true(name: &str) -> Option<Meaning> {
    let name = name.rsplit('/').next().unwrap_or(name);
    let last = words::terms(name).pop().unwrap_or_default();
    let last_meaning = words::meaning_of_word(&last);
    match words::meaning(name) {
        // In a type such as `ScalingActive`, the first word only names the subject, and the last gives the meaning.
        Some(Meaning::InProgress) if matches!(last_meaning, Some(Meaning::Good | Meaning::Step)) => {
            last_meaning
        }
        // As a phase, `Scheduled` is a step on the way. As a condition it is a step achieved, and says nothing.
        Some(Meaning::InProgress) if last == "scheduled" => None,
        None if words::has("health readiness availability", &last) => Some(Meaning::Good),
        meaning => meaning,
    }
}

/// Returns a condition's status as a boolean, or `None` for `Unknown`. A condition with no status counts as true.
fn is_true(condition: &Value) -> Option<bool> {
    match condition.get("status").unwrap_or(&condition["state"]) {
        Value::Null => Some(true),
        Value::Bool(flag) => Some(*flag),
        // Some controllers write a word such as `Healthy` in place of `True`.
        status => status.text().to_ascii_lowercase().parse().ok().or_else(|| {
            let is_good = |meaning| meaning == Some(Meaning::Good);
            (is_good(words::meaning(status.text())) && is_good(meaning_when_true(condition["type"].text())))
                .then_some(true)
        }),
    }
}
