//! Gathers evidence from counters in a status, by comparing one such as `readyReplicas` with its goal.

use serde_json::Value;

use super::words;
use crate::Json;

/// Words that mark a number as a count of things that are as they should be, as in `readyReplicas`.
const ACHIEVED: [&str; 4] = ["ready", "available", "healthy", "updated"];
/// Words that mark a number as a goal, as in `desiredReplicas`.
const WANTED: [&str; 3] = ["desired", "expected", "total"];

/// How many numeric fields of one mapping are looked at, since each may be compared with every other.
const MAX_COUNTERS: usize = 64;

/// A numeric field, with its name split into words.
struct Counter {
    name: Vec<String>,
    value: i64,
}

impl Counter {
    fn all_in(mapping: &Value) -> Vec<Self> {
        let counter =
            |(key, value): (&String, &Value)| Some(Self { value: value.as_i64()?, name: words::split(key) });
        mapping.fields().filter_map(counter).take(MAX_COUNTERS).collect()
    }

    fn has_any(&self, wanted: &[&str]) -> bool {
        self.name.iter().any(|word| wanted.contains(&word.as_str()))
    }
}

/// The result of comparing one counter with its goal.
pub(super) struct Comparison {
    pub(super) is_met: bool,
    /// Whether it counts what is updated. All pods can be updated while none works, so meeting that goal
    /// proves nothing.
    pub(super) counts_updates: bool,
    /// The comparison in words, such as `2 of 3 ready replicas`.
    pub(super) finding: String,
}

/// Compares each counter in `status` with its goal. The goal of `readyReplicas` is a field such as
/// `desiredReplicas` beside it, or else a plain `replicas` in `spec` or in `status`.
pub(super) fn compare(status: &Value, spec: &Value) -> Vec<Comparison> {
    let in_status = Counter::all_in(status);
    let in_spec = Counter::all_in(spec);
    let comparison = |counter: &Counter| {
        let quality = counter.name.iter().find(|word| ACHIEVED.contains(&word.as_str()))?;
        if counter.has_any(&WANTED) || counter.has_any(&["not", "min", "max", "last"]) {
            return None;
        }
        let noun: Vec<&String> =
            counter.name.iter().filter(|word| *word != quality && *word != "current").collect();
        let is_named_goal =
            |other: &&Counter| other.has_any(&WANTED) && noun.iter().all(|word| other.name.contains(word));
        let is_plain_noun = |other: &&Counter| other.name.iter().eq(noun.iter().copied());
        let goal = in_status
            .iter()
            .find(is_named_goal)
            .or_else(|| in_spec.iter().chain(&in_status).find(is_plain_noun))?;
        // In a pool of addresses or storage, what is available out of a total is only what is left.
        let is_workload = noun.iter().any(|word| words::has("replicas pods instances", word));
        if quality == "available" && goal.has_any(&["total"]) && !is_workload {
            return None;
        }
        Some(Comparison {
            is_met: counter.value >= goal.value,
            counts_updates: counter.name.iter().any(|word| word.contains("updated")),
            finding: format!("{} of {} {}", counter.value, goal.value, counter.name.join(" ")),
        })
    };
    in_status.iter().filter_map(comparison).collect()
}

/// Returns whether a count that is written for display, such as `readyReplicas: 2/3`, has reached its goal.
/// Returns `None` if the field is no such count.
pub(super) fn ratio(name: &[String], text: &str) -> Option<bool> {
    let (actual, desired) = text.split_once('/')?;
    let is_met = actual.trim().parse::<u64>().ok()? >= desired.trim().parse().ok()?;
    name.iter().any(|word| word == "replicas" || ACHIEVED.contains(&word.as_str())).then_some(is_met)
}
