//! Drift, read from `managedFields`.
//!
//! Comparing values would mistake defaults, canonical quantities and admission mutations for drift.
//! Ownership does not: whoever changes or removes a field takes it out of our field set, and nothing
//! else does. A field set is a tree whose keys are `f:<field>`, `k:<item's keys>` and `v:<item>`.

use serde_json::Value;

use crate::Json;

pub const FIELD_MANAGER: &str = "settle";

/// Whether a `managedFields` entry records our applies.
pub fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER
        && entry["operation"] == "Apply"
        && entry["subresource"].text().is_empty()
}

/// The fields of `live` that we applied and still own.
pub fn our_fields(live: &Value) -> Option<&Value> {
    live["metadata"]["managedFields"]
        .items()
        .iter()
        .find(|entry| is_ours(entry))
        .map(|entry| &entry["fieldsV1"])
}

/// Whether we still own every field that `desired` sets.
pub(crate) fn is_intact(desired: &Value, live: &Value) -> bool {
    let Some(owned) = our_fields(live) else { return false };
    let (metadata, owned_metadata) = (&desired["metadata"], &owned["f:metadata"]);
    // An object's identity has no owner.
    owns_fields(desired, live, owned, &["apiVersion", "kind", "metadata"])
        && owns_fields(metadata, &live["metadata"], owned_metadata, &["name", "namespace"])
}

fn owns_fields(desired: &Value, live: &Value, owned: &Value, except: &[&str]) -> bool {
    desired
        .fields()
        .filter(|(key, _)| !except.contains(&key.as_str()))
        .all(|(key, value)| owns(value, &live[key], &owned[format!("f:{key}")]))
}

fn owns(desired: &Value, live: &Value, owned: &Value) -> bool {
    let is_leaf = owned.fields().next().is_none();
    match desired {
        _ if sets_nothing(desired) => true,
        _ if owned.is_null() => false,
        // Either an atomic mapping, or a schemaless one that has lost all of our fields.
        Value::Object(_) if is_leaf => resembles(desired, live),
        Value::Object(_) => owns_fields(desired, live, owned, &[]),
        Value::Array(items) if !is_leaf => items.iter().all(|item| owns_item(item, live, owned)),
        _ => true,
    }
}

fn owns_item(item: &Value, live: &Value, owned: &Value) -> bool {
    owned.fields().any(|(entry, fields)| {
        let Some((form, key)) = entry.split_once(':') else { return false };
        let key: Value = serde_json::from_str(key).unwrap_or_default();
        if form == "v" {
            return key == *item;
        }
        // A manifest may leave a key to its default, as with a port's protocol.
        let has_key =
            |item: &Value| key.fields().all(|(name, value)| item[name].is_null() || item[name] == *value);
        let live_item = live.items().iter().find(|item| has_key(item));
        has_key(item) && live_item.is_some_and(|live_item| owns(item, live_item, fields))
    })
}

fn sets_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(sets_nothing),
        _ => false,
    }
}

/// Whether `live` holds all of `desired`, allowing for zero values left out and numbers stored as text.
fn resembles(desired: &Value, live: &Value) -> bool {
    match (desired, live) {
        (Value::Null, _) => true,
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| resembles(value, &live[key])),
        (Value::Array(items), _) => {
            items.len() == live.items().len() && items.iter().zip(live.items()).all(|(a, b)| resembles(a, b))
        }
        (_, Value::Null) => desired == "" || desired == false || desired == 0,
        (Value::Number(number), Value::String(text)) => number.to_string() == *text,
        _ => desired == live,
    }
}
