//! Operations on the field sets in `managedFields`, which record the fields that each manager owns.
//!
//! A field set is a tree. Its keys are `f:<name>` for a field, `k:<keys>` for the list item with those keys,
//! `v:<value>` for the list item with that value, and `.` for the enclosing field or item itself.

use serde_json::{Value, json};

use crate::{Json, pointer};

/// The mappings whose entries have nothing to do with each other, and often come from several managers.
const OPEN_MAPPINGS: [&str; 6] =
    ["f:annotations", "f:binaryData", "f:data", "f:labels", "f:metadata", "f:spec"];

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

/// Returns the part of `value` that a key of a field set refers to.
fn part<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match key.strip_prefix("f:") {
        Some(name) => value.get(name),
        None if key == "." => Some(value),
        None => value.items().iter().find(|item| identifies(key, item)),
    }
}

fn is_leaf(fields: &Value) -> bool {
    fields.fields().next().is_none()
}

/// Returns the set of all fields of `value`, in which each list counts as one field.
pub(crate) fn of(value: &Value) -> Value {
    Value::Object(value.fields().map(|(key, field)| (format!("f:{key}"), of(field))).collect())
}

/// Returns the fields of the set `owned` that `value` has.
pub(crate) fn present_in(owned: &Value, value: &Value) -> Value {
    let present = owned.fields().filter_map(|(key, fields)| {
        let below = present_in(fields, part(value, key)?);
        (is_leaf(fields) || !is_leaf(&below)).then(|| (key.clone(), below))
    });
    Value::Object(present.collect())
}

/// Returns the fields of the set `owned` that `value` lacks. A mapping or list item that it lacks as a whole gets the key
/// `.`, unless others may have put unrelated entries into it, as into labels or a list.
pub(crate) fn absent_from(owned: &Value, value: &Value) -> Value {
    let absent = owned.fields().filter_map(|(key, fields)| {
        let part = part(value, key);
        let mut below = absent_from(fields, part.unwrap_or(&Value::Null));
        let is_collection = OPEN_MAPPINGS.contains(&key.as_str())
            || fields.fields().any(|(key, _)| key.starts_with("k:") || key.starts_with("v:"));
        if part.is_none() && !is_leaf(fields) && !is_collection {
            below["."] = json!({});
        }
        (!is_leaf(&below) || (part.is_none() && is_leaf(fields))).then(|| (key.clone(), below))
    });
    Value::Object(absent.collect())
}

/// Takes out of `owned` the leaves that it shares with `dropped`, and all that lies in what `dropped` marks with `.`.
pub(crate) fn take_shared(owned: &mut Value, dropped: &Value) {
    take(owned, dropped, &|mine, theirs| theirs.get(".").is_some() || (is_leaf(mine) && is_leaf(theirs)));
}

/// Takes out of `owned` each leaf of `fields`, with all that lies in it.
pub(crate) fn take_whole(owned: &mut Value, fields: &Value) {
    take(owned, fields, &|_, theirs| is_leaf(theirs));
}

/// Takes out of `owned` the leaves that it shares with `fields`, and returns them as a set of their own.
pub(crate) fn take_leaves(owned: &mut Value, fields: &Value) -> Value {
    take(owned, fields, &|mine, theirs| is_leaf(mine) && is_leaf(theirs))
}

/// Walks two sets side by side, and takes a field out of the first if `is_taken` says so of what each has there.
fn take(owned: &mut Value, other: &Value, is_taken: &dyn Fn(&Value, &Value) -> bool) -> Value {
    let mut taken = json!({});
    let Some(owned) = owned.as_object_mut() else { return taken };
    for (key, theirs) in other.fields() {
        let Some(mine) = owned.get_mut(key) else { continue };
        if is_taken(mine, theirs) {
            taken[key] = owned.remove(key).unwrap_or_default();
            continue;
        }
        let below = take(mine, theirs, is_taken);
        if is_leaf(&below) {
            continue;
        }
        taken[key] = below;
        // A mapping that has lost its last field leaves the set too. A list item stays, since it is owned by its key.
        if is_leaf(mine) || (!key.starts_with("k:") && mine.fields().all(|(key, _)| key == ".")) {
            owned.remove(key);
        }
    }
    taken
}

/// Removes from `value` the fields that are in the set `owned`, are not in `body`, and are in none of the sets `others`.
/// The API server does the same when the manager of `owned` applies `body`.
pub(crate) fn remove_dropped(value: &mut Value, owned: &Value, body: &Value, others: &[&Value]) {
    for (key, fields) in owned.fields() {
        let others: Vec<&Value> = others.iter().filter_map(|set| set.get(key)).collect();
        let is_removed = part(body, key).is_none() && others.is_empty();
        let body = part(body, key).unwrap_or(&Value::Null);
        match (&mut *value, key.strip_prefix("f:")) {
            (Value::Object(map), Some(name)) => {
                if is_removed {
                    map.remove(name);
                } else if let Some(field) = map.get_mut(name) {
                    remove_dropped(field, fields, body, &others);
                }
            }
            (Value::Array(items), None) if is_removed => items.retain(|item| !identifies(key, item)),
            (Value::Array(items), None) => {
                for item in items.iter_mut().filter(|item| identifies(key, item)) {
                    remove_dropped(item, fields, body, &others);
                }
            }
            _ => {}
        }
    }
}
