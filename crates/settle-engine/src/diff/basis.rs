//! Digests the part of the cluster's state that a planned change rests on. While that digest stays the same, the change is
//! still the one that was reviewed.

use serde_json::{Value, json};
use settle_core::{Json, chart::History, saved_plan::digest};
use settle_kube::write::Outcome;

use super::text::without_noise;

/// An update rests on the values that it replaces. Other fields may change, as the status and a scaled count of replicas do.
pub(super) fn of_write(outcome: &Outcome) -> String {
    let Some(before) = &outcome.before else { return String::new() };
    if outcome.recreates {
        return of_deletion(before);
    }
    let replaced = replaced_values(&without_noise(before), &without_noise(&outcome.after));
    digest(&json!([before.uid(), replaced, outcome.restart_cause]))
}

/// A deletion rests on the whole object, apart from its status.
pub(super) fn of_deletion(live: &Value) -> String {
    digest(&json!([live.uid(), without_noise(live)]))
}

/// A new revision of a release rests on the newest one.
pub(super) fn of_release(history: &History) -> String {
    let newest = history.newest().map(|record| record.secret_metadata());
    digest(&json!(newest.as_ref().map(|secret| [secret.uid(), secret["metadata"]["resourceVersion"].text()])))
}

/// Returns the values of `before` that `after` does not have, each under its place. A new field shows as null.
fn replaced_values(before: &Value, after: &Value) -> Value {
    let differing = |(place, before, after): (String, &Value, &Value)| {
        (before != after).then(|| (place, replaced_values(before, after)))
    };
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            let keys = old.keys().chain(new.keys());
            keys.map(|key| (key.clone(), &before[key], &after[key])).filter_map(differing).collect()
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let items = old.iter().zip(new).enumerate();
            items.map(|(index, (old, new))| (index.to_string(), old, new)).filter_map(differing).collect()
        }
        _ => before.clone(),
    }
}
