//! Merges one JSON value into another, much as a strategic merge patch does but without a schema.

use serde_json::{Map, Value};

use crate::Json;

/// Lists are merged by the first of these fields that tells their items apart. Other lists are replaced.
const MERGE_KEYS: [&str; 4] = ["mountPath", "containerPort", "port", "name"];
/// The key with which a patch asks to `delete` or `replace` the mapping that holds it.
const DIRECTIVE: &str = "$patch";

/// Merges `change` into `target` as a JSON merge patch would, with two additions. Lists whose items have a
/// key such as `name` are merged item by item, and the directives `$patch: delete` and `$patch: replace` are
/// obeyed.
pub fn merge(target: &mut Value, change: &Value) {
    if change[DIRECTIVE] == "delete" {
        *target = Value::Null;
    } else if let Value::Object(changes) = change {
        let mut fields = match target.take() {
            Value::Object(fields) if change[DIRECTIVE] != "replace" => fields,
            _ => Map::new(),
        };
        for (key, change) in changes.iter().filter(|(key, _)| *key != DIRECTIVE) {
            let mut field = fields.remove(key).unwrap_or_default();
            merge(&mut field, change);
            if !field.is_null() {
                fields.insert(key.clone(), field);
            }
        }
        *target = fields.into();
    } else if let Some(key) = merge_key(target.items(), change.items()) {
        let mut items = target.as_array_mut().map(std::mem::take).unwrap_or_default();
        for change in change.items() {
            let position = items.iter().position(|item| item[key] == change[key]).unwrap_or(items.len());
            if position == items.len() {
                items.push(Value::Null);
            }
            merge(&mut items[position], change);
        }
        items.retain(|item| !item.is_null());
        *target = items.into();
    } else {
        target.clone_from(change);
    }
}

/// Returns the field that every item of both lists has, with a value that is unique in its list.
fn merge_key(items: &[Value], changes: &[Value]) -> Option<&'static str> {
    if changes.is_empty() {
        return None;
    }
    let is_unique = |key: &str, items: &[Value]| {
        items.iter().enumerate().all(|(index, item)| {
            !item[key].is_null() && items[..index].iter().all(|other| other[key] != item[key])
        })
    };
    MERGE_KEYS.into_iter().find(|key| is_unique(key, changes) && is_unique(key, items))
}
