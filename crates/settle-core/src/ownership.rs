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

/// The fields that `desired` sets and we no longer own, as JSON pointers into it, in its order.
pub(crate) fn lost(desired: &Value, live: &Value) -> Vec<String> {
    let mut walk = Walk::default();
    let owned = our_fields(live).unwrap_or(&Value::Null);
    // An object's identity has no owner.
    walk.fields(desired, live, owned, &["apiVersion", "kind", "metadata"]);
    walk.pointer = "/metadata".into();
    walk.fields(&desired["metadata"], &live["metadata"], &owned["f:metadata"], &["name", "namespace"]);
    walk.lost
}

/// The other manager that owns the field of `desired` at `pointer`. Nobody owns one that was removed.
pub(crate) fn other_manager<'a>(pointer: &str, desired: &Value, live: &'a Value) -> Option<&'a str> {
    let owns = |entry: &&Value| {
        let (mut value, mut owned) = (desired, &entry["fieldsV1"]);
        for step in steps(pointer) {
            (value, owned) = match value {
                Value::Array(items) => {
                    let item =
                        step.parse().ok().and_then(|index: usize| items.get(index)).unwrap_or(&Value::Null);
                    (item, item_fields(item, owned).map_or(&Value::Null, |(_, fields)| fields))
                }
                _ => (&value[&step], &owned[format!("f:{step}")]),
            };
        }
        !owned.is_null()
    };
    live["metadata"]["managedFields"].items().iter().filter(|entry| !is_ours(entry)).find(owns)?["manager"]
        .as_str()
}

pub(crate) fn steps(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
}

pub(crate) fn escape(step: &str) -> String {
    step.replace('~', "~0").replace('/', "~1")
}

#[derive(Default)]
struct Walk {
    pointer: String,
    lost: Vec<String>,
}

impl Walk {
    fn at(&mut self, step: &str, visit: impl FnOnce(&mut Self)) {
        let parent = self.pointer.len();
        self.pointer.extend(["/", &escape(step)]);
        visit(self);
        self.pointer.truncate(parent);
    }

    fn fields(&mut self, desired: &Value, live: &Value, owned: &Value, except: &[&str]) {
        for (key, value) in desired.fields().filter(|(key, _)| !except.contains(&key.as_str())) {
            self.at(key, |walk| walk.value(value, &live[key], &owned[format!("f:{key}")]));
        }
    }

    fn value(&mut self, desired: &Value, live: &Value, owned: &Value) {
        let is_leaf = owned.fields().next().is_none();
        match desired {
            _ if sets_nothing(desired) => {}
            // Either an atomic mapping, or a schemaless one that has lost all of our fields.
            Value::Object(_) if is_leaf && !owned.is_null() && resembles(desired, live) => {}
            Value::Object(_) if live.is_object() => self.fields(desired, live, owned, &[]),
            Value::Array(items) if !is_leaf => {
                for (index, item) in items.iter().enumerate() {
                    self.at(&index.to_string(), |walk| walk.item(item, live, owned));
                }
            }
            _ if owned.is_null() || desired.is_object() => self.lost.push(self.pointer.clone()),
            _ => {}
        }
    }

    fn item(&mut self, item: &Value, live: &Value, owned: &Value) {
        match item_fields(item, owned) {
            Some((key, fields)) if item.is_object() => {
                self.value(
                    item,
                    live.items().iter().find(|item| has_key(item, &key)).unwrap_or(&Value::Null),
                    fields,
                );
            }
            Some(_) => {}
            None => self.lost.push(self.pointer.clone()),
        }
    }
}

/// The entry of a list's field set that stands for `item`: its key, and its fields.
fn item_fields<'a>(item: &Value, owned: &'a Value) -> Option<(Value, &'a Value)> {
    // Of port 53 for TCP and for UDP, one that names no protocol is the first.
    owned.fields().find_map(|(entry, fields)| {
        let (form, key) = entry.split_once(':')?;
        let key: Value = serde_json::from_str(key).ok()?;
        (if form == "v" { key == *item } else { has_key(item, &key) }).then_some((key, fields))
    })
}

/// A manifest may leave a key to its default, as with a port's protocol.
fn has_key(item: &Value, key: &Value) -> bool {
    key.fields().all(|(name, value)| item[name].is_null() || item[name] == *value)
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
pub(crate) fn resembles(desired: &Value, live: &Value) -> bool {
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
