//! Operations on the field sets in `managedFields`, which record the fields that each manager owns.
//!
//! A field set is a tree. Its keys are `f:<name>` for a field, `k:<keys>` for the list item with those keys,
//! `v:<value>` for the list item with that value, and `.` for the enclosing field or item itself.

use serde_json::{Value, json};

use crate::{Json, pointer};

/// Returns the part of the field set `owned` that covers the field of `object` at `at`, or null if none does.
pub(crate) fn fields_at<'a>(mut owned: &'a Value, at: &str, mut object: &Value) -> &'a Value {
    for segment in pointer::segments(at) {
        if let Value::Array(items) = object {
            object = pointer::item_at(items, &segment);
            owned = find_item(owned, object).map_or(&Value::Null, |(_, fields)| fields);
        } else {
            object = &object[&segment];
            owned = &owned[format!("f:{segment}")];
        }
    }
    owned
}

/// Finds `item` in the field set of a list, and returns its key and its own field set. If several keys fit,
/// the first wins: given port 53 for both TCP and UDP, an item that names no protocol is the TCP one.
pub(crate) fn find_item<'a>(owned: &'a Value, item: &Value) -> Option<(&'a String, &'a Value)> {
    owned.fields().find(|(key, _)| identifies(key, item))
}

/// Returns true if a `k:` or `v:` key refers to this list item. The item may leave out a field of the key,
/// since a manifest can leave it to its default, as with a port's protocol.
pub(crate) fn identifies(key: &str, item: &Value) -> bool {
    let Some((prefix, json)) = key.split_once(':') else { return false };
    let Ok(identity) = serde_json::from_str::<Value>(json) else { return false };
    if prefix == "v" {
        identity == *item
    } else {
        identity.fields().all(|(name, value)| item[name].is_null() || item[name] == *value)
    }
}

/// Adds every field of the set `more` to `fields`.
pub(crate) fn merge(fields: &mut Value, more: &Value) {
    for (key, below) in more.fields() {
        if !fields[key].is_object() {
            fields[key] = json!({});
        }
        merge(&mut fields[key], below);
    }
}

/// Takes the field of `object` at `at` out of the set `owned`, and returns it as a set of its own. Returns
/// null if the set does not hold it.
pub(crate) fn split_off(owned: &mut Value, at: &str, object: &Value) -> Value {
    let Some(segment) = pointer::segments(at).next() else { return owned.take() };
    let (key, child) = match object {
        Value::Array(items) => {
            let item = pointer::item_at(items, &segment);
            let key = find_item(owned, item).map(|(key, _)| key.clone());
            (key.unwrap_or_default(), item)
        }
        _ => (format!("f:{segment}"), &object[&segment]),
    };
    let Some(fields) = owned.get_mut(&key) else { return Value::Null };
    let rest = &at[pointer::escape(&segment).len() + 1..];
    let taken = split_off(fields, rest, child);

    // A mapping that has lost its last field leaves the set too. A list item stays, since it is owned by its key.
    let is_emptied = !taken.is_null() && fields.fields().all(|(key, _)| key == ".") && !key.starts_with("k:");
    if (fields.is_null() || is_emptied)
        && let Some(owned) = owned.as_object_mut()
    {
        owned.remove(&key);
    }
    if taken.is_null() { taken } else { json!({key: taken}) }
}

/// Removes from `value` the fields that are in the set `owned` and in none of the sets `others`. The API
/// server does the same when a manager stops applying those fields.
pub(crate) fn remove_owned(value: &mut Value, owned: &Value, others: &[&Value]) {
    for (key, fields) in owned.fields() {
        let others: Vec<&Value> = others.iter().filter_map(|set| set.get(key)).collect();
        let is_owned_whole = fields.fields().next().is_none() || fields.get(".").is_some();
        let is_removed = is_owned_whole && others.is_empty();
        match (&mut *value, key.strip_prefix("f:")) {
            (Value::Object(map), Some(name)) => {
                if is_removed {
                    map.remove(name);
                } else if let Some(field) = map.get_mut(name) {
                    remove_owned(field, fields, &others);
                }
            }
            (Value::Array(items), None) if is_removed => items.retain(|item| !identifies(key, item)),
            (Value::Array(items), None) => {
                for item in items.iter_mut().filter(|item| identifies(key, item)) {
                    remove_owned(item, fields, &others);
                }
            }
            _ => {}
        }
    }
}
