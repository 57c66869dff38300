//! Gathers evidence from counters in a status, by comparing one such as `readyReplicas` with its goal.

use serde_json::Value;

use super::{evidence::Sign, words};
use crate::Json;

/// Words that mark a number as a count of things that are as they should be, as in `readyReplicas`.
const ACHIEVED: [&str; 4] = ["ready", "available", "healthy", "updated"];
/// Words that mark a number as a goal, as in `desiredReplicas`.
const WANTED: [&str; 3] = ["desired", "expected", "total"];
/// Words that mark a number as a count of things that do not work, as in `unavailableReplicas`.
const LACKING: [&str; 4] = ["unavailable", "unready", "unhealthy", "degraded"];
/// Words for the things that a workload runs.
const MEMBERS: &str = "replicas pods instances members";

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

/// Returns what each counter in `status` shows, with a finding such as `2 of 3 ready replicas`.
pub(super) fn compare(status: &Value, spec: &Value) -> Vec<(Sign, String)> {
    let in_status = Counter::all_in(status);
    let in_spec = Counter::all_in(spec);
    let current = in_status.iter().filter(|counter| !counter.has_any(&["min", "max", "last"]));
    current
        .filter_map(|counter| {
            against_goal(counter, &in_status, &in_spec).or_else(|| shortfall(counter, &in_status, &in_spec))
        })
        .collect()
}

/// Compares a counter such as `readyReplicas` with its goal. That is a field such as `desiredReplicas` beside it, or
/// else a plain `replicas` in the spec or in the status.
fn against_goal(counter: &Counter, in_status: &[Counter], in_spec: &[Counter]) -> Option<(Sign, String)> {
    let quality = counter.name.iter().find(|word| ACHIEVED.contains(&word.as_str()))?;
    if counter.has_any(&WANTED) || counter.has_any(&["not"]) {
        return None;
    }
    let noun: Vec<&String> =
        counter.name.iter().filter(|word| !ACHIEVED.contains(&word.as_str()) && *word != "current").collect();
    let is_workload = noun.iter().any(|word| words::has(MEMBERS, word));
    let is_named_goal =
        |other: &&Counter| other.has_any(&WANTED) && noun.iter().all(|word| other.name.contains(word));
    let is_plain_noun = |other: &&Counter| other.name.iter().eq(noun.iter().copied());
    let is_size = |other: &&Counter| {
        counter.name == ["ready"] && (other.name == ["size"] || other.name == ["replicas"])
    };
    let goal = (in_status.iter().find(is_named_goal))
        .or_else(|| in_spec.iter().chain(in_status).find(is_plain_noun))
        .or_else(|| in_spec.iter().chain(in_status).find(is_size))?;
    // In a pool of addresses or storage, what is available out of a total is only what is left.
    if quality == "available" && goal.has_any(&["total"]) && !is_workload {
        return None;
    }
    let finding = format!("{} of {} {}", counter.value, goal.value, counter.name.join(" "));
    if counter.value < goal.value {
        return Some((Sign::StronglyAgainst, finding));
    }
    if counter.name == ["updated", "replicas"]
        && let Some(all) = in_status.iter().find(|all| all.name == ["replicas"] && all.value > counter.value)
    {
        return Some((
            Sign::WeaklyAgainst,
            format!("{} of {} replicas are updated", counter.value, all.value),
        ));
    }
    // All pods can be updated while none works, and a goal of none may only be a counter that is not filled in yet.
    let is_proof = counter.has_any(&["ready", "available", "healthy"])
        && (goal.value > 0 || in_spec.iter().any(|wanted| wanted.name == goal.name));
    is_proof.then_some((Sign::WeaklyFor, finding))
}

/// Returns a finding for any other counter that looks bad, such as `unavailableReplicas: 1` or too few `replicas`.
fn shortfall(counter: &Counter, in_status: &[Counter], in_spec: &[Counter]) -> Option<(Sign, String)> {
    let finding = format!("{} {}", counter.value, counter.name.join(" "));
    let counts_members = counter.name.iter().any(|word| words::has(MEMBERS, word));
    let is_lacking = counter.has_any(&LACKING) || (counter.has_any(&["not"]) && counter.has_any(&ACHIEVED));
    if counter.has_any(&["total"]) {
        None
    } else if counter.has_any(&WANTED) {
        // Go leaves out a counter that is zero, so a goal that stands alone has not been reached.
        let is_alone = !in_status.iter().any(|other| other.has_any(&ACHIEVED));
        let is_of_members = counts_members || counter.has_any(&["nodes"]);
        (is_alone && is_of_members && counter.value > 0)
            .then(|| (Sign::FaintlyAgainst, format!("{finding}, and none is reported ready")))
    } else if is_lacking {
        (counter.value > 0).then_some((Sign::WeaklyAgainst, finding))
    } else if counter.has_any(&["failed"]) {
        (counter.value > 0).then_some((Sign::FaintlyAgainst, finding))
    } else if counts_members && counter.has_any(&["ready", "available"]) {
        (counter.value == 0).then_some((Sign::FaintlyAgainst, finding))
    } else {
        let ([noun] | [_, noun]) = counter.name.as_slice() else { return None };
        let counts_all = counts_members && (counter.name.len() == 1 || counter.has_any(&["actual"]));
        let in_status = in_status.iter().filter(|goal| goal.name == ["desired", noun]);
        let goal = in_status
            .chain(in_spec.iter().filter(|goal| goal.name == [noun.as_str()]))
            .find(|_| counts_all)?;
        let finding = format!("{} of {} {}", counter.value, goal.value, counter.name.join(" "));
        (counter.value < goal.value).then_some((Sign::WeaklyAgainst, finding))
    }
}

/// Returns what a count that is written for display shows, such as `readyReplicas: 2/3` or `progress: 40%`.
/// Returns `None` if the field is no such count, or is a percentage that has reached 100.
pub(super) fn progress(name: &[String], text: &str) -> Option<Sign> {
    if let Some(percent) = text.strip_suffix('%') {
        let is_short = name == ["progress"] && percent.trim().parse::<f64>().ok()? < 100.0;
        return is_short.then_some(Sign::WeaklyAgainst);
    }
    let (actual, desired) = text.split_once('/')?;
    let is_met = actual.trim().parse::<u64>().ok()? >= desired.trim().parse().ok()?;
    let is_count = name.iter().any(|word| word == "replicas" || ACHIEVED.contains(&word.as_str()));
    is_count.then_some(if is_met { Sign::WeaklyFor } else { Sign::WeaklyAgainst })
}
