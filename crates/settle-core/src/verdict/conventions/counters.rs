//! Compares how many things are ready with how many there should be.

use serde_json::Value;

use super::words;
use crate::Json;

/// Words that make a number the count of what is as it should be, as in `readyReplicas`.
const ACHIEVED: [&str; 4] = ["ready", "available", "healthy", "updated"];
/// Words that make it the goal, as in `desiredReplicas`.
const WANTED: [&str; 3] = ["desired", "expected", "total"];

/// Each comparison, and whether it is met. `spec` may hold the goal under the bare noun.
pub(super) fn compare(holder: &Value, spec: &Value) -> Vec<(bool, String)> {
    let numbers = |of: &Value| -> Vec<(Vec<String>, i64)> {
        of.fields().filter_map(|(key, value)| Some((words::split(key), value.as_i64()?))).take(64).collect()
    };
    let (counts, asked) = (numbers(holder), numbers(spec));
    let is_goal = |name: &[String]| name.iter().any(|word| WANTED.contains(&word.as_str()));
    let comparison = |(name, actual): &(Vec<String>, i64)| {
        let quality = name.iter().find(|word| ACHIEVED.contains(&word.as_str()))?;
        if is_goal(name) || name.iter().any(|word| ["not", "min", "max", "last"].contains(&word.as_str())) {
            return None;
        }
        let noun: Vec<&String> = name.iter().filter(|w| *w != quality && *w != "current").collect();
        let goals = counts.iter().filter(|(name, _)| is_goal(name));
        let named = goals.clone().find(|(name, _)| noun.iter().all(|word| name.contains(word)));
        let bare = || asked.iter().chain(&counts).find(|(name, _)| name.iter().eq(noun.iter().copied()));
        let (goal, desired) = named.or_else(bare)?;
        // In a pool of addresses or storage, what is available out of a total is only what is left.
        let is_workload = noun.iter().any(|word| words::has("replicas pods instances", word));
        if quality == "available" && goal.iter().any(|word| word == "total") && !is_workload {
            return None;
        }
        Some((actual >= desired, format!("{actual} of {desired} {}", name.join(" "))))
    };
    counts.iter().filter_map(comparison).collect()
}

/// Whether a count written for a column, such as `readyReplicas: 2/3`, is met.
pub(super) fn ratio(name: &[String], text: &str) -> Option<bool> {
    let (actual, desired) = text.split_once('/')?;
    let is_met = actual.trim().parse::<u64>().ok()? >= desired.trim().parse().ok()?;
    name.iter().any(|word| word == "replicas" || ACHIEVED.contains(&word.as_str())).then_some(is_met)
}
