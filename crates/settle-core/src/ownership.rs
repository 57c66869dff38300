//! Drift, read from `managedFields`.
//!
//! Comparing values would mistake defaults, canonical quantities and admission mutations for drift.
//! Ownership does not: whoever changes or removes a field takes it out of our field set, and nothing
//! else does. A field set is a tree whose keys are `f:<field>`, `k:<item's keys>` and `v:<item>`.

use std::borrow::Cow;

use serde_json::Value;

use crate::Json;

pub const FIELD_MANAGER: &str = "settle";

/// Whether a `managedFields` entry records our applies.
pub(crate) fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER
        && entry["operation"] == "Apply"
        && entry["subresource"].text().is_empty()
}

/// The fields of `live` that we applied and still own.
pub fn our_fields(live: &Value) -> Option<Cow<'_, Value>> {
    let entry = live["metadata"]["managedFields"].items().iter().find(|entry| is_ours(entry))?;
    Some(match &entry["fieldsV1"] {
        Value::String(packed) => Cow::Owned(serde_json::from_str(packed).unwrap_or_default()),
        fields => Cow::Borrowed(fields),
    })
}

/// For an object that is kept in memory, where field sets take more room than all the rest. Ours becomes text, which
/// [`our_fields`] reads. Of other managers only the time is left.
pub fn pack(live: &mut Value) {
    let Some(Value::Array(entries)) = live.pointer_mut("/metadata/managedFields") else { return };
    for entry in entries {
        if !is_ours(entry) {
            entry.as_object_mut().into_iter().for_each(|entry| entry.retain(|key, _| key == "time"));
        } else if entry["fieldsV1"].is_object() {
            entry["fieldsV1"] = entry["fieldsV1"].to_string().into();
        }
    }
}

/// The fields that `desired` sets and we no longer own, as JSON pointers into it, in its order.
pub(crate) fn lost(desired: &Value, live: &Value) -> Vec<String> {
    let mut walk = Walk::default();
    let owned = &*our_fields(live).unwrap_or_default();
    // An object's identity has no owner.
    walk.fields(desired, live, owned, &["apiVersion", "kind", "metadata"]);
    walk.pointer = "/metadata".into();
    walk.fields(&desired["metadata"], &live["metadata"], &owned["f:metadata"], &["name", "namespace"]);
    // Others may add to an empty mapping or list, unless it is atomic. Only their field sets show which it is,
    // and the cache does not keep those.
    let is_replaced = |pointer: &String| {
        others(live).any(|entry| {
            entry["fieldsV1"].is_null()
                || fields_at(pointer, desired, entry).as_object().is_some_and(|fields| fields.is_empty())
        })
    };
    walk.lost.extend(walk.filled.into_iter().filter(is_replaced));
    walk.lost
}

/// The other manager that owns the field of `desired` at `pointer`. Nobody owns one that was removed.
pub(crate) fn other_manager<'a>(pointer: &str, desired: &Value, live: &'a Value) -> Option<&'a str> {
    others(live).find(|entry| !fields_at(pointer, desired, entry).is_null())?["manager"].as_str()
}

fn others(live: &Value) -> impl Iterator<Item = &Value> {
    live["metadata"]["managedFields"].items().iter().filter(|entry| !is_ours(entry))
}

/// What an entry of `managedFields` owns of the field of `desired` at `pointer`.
fn fields_at<'a>(pointer: &str, desired: &Value, entry: &'a Value) -> &'a Value {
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
    owned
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
    /// What is empty in the manifest and not in the cluster, and is not ours.
    filled: Vec<String>,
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
            _ if desired.is_null() || (sets_nothing(desired) && sets_nothing(live)) => {}
            _ if sets_nothing(desired) => {
                self.filled.extend(owned.is_null().then(|| self.pointer.clone()));
                if owned.is_null() || !is_leaf {
                    self.fields(desired, live, owned, &[]);
                }
            }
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
            Some((entry, fields)) if item.is_object() => {
                self.value(
                    item,
                    live.items().iter().find(|item| stands_for(entry, item)).unwrap_or(&Value::Null),
                    fields,
                );
            }
            Some(_) => {}
            None => self.lost.push(self.pointer.clone()),
        }
    }
}

/// The entry of a list's field set that stands for `item`, and its fields.
fn item_fields<'a>(item: &Value, owned: &'a Value) -> Option<(&'a String, &'a Value)> {
    // Of port 53 for TCP and for UDP, one that names no protocol is the first.
    owned.fields().find(|(entry, _)| stands_for(entry, item))
}

fn stands_for(entry: &str, item: &Value) -> bool {
    let parsed =
        entry.split_once(':').and_then(|(form, key)| Some((form, serde_json::from_str::<Value>(key).ok()?)));
    parsed.is_some_and(|(form, key)| if form == "v" { key == *item } else { has_key(item, &key) })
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
pub fn resembles(desired: &Value, live: &Value) -> bool {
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

/// Takes the field of `object` at `pointer` out of a field set, and returns it as a set of its own.
pub(crate) fn split_off(owned: &mut Value, pointer: &str, object: &Value) -> Value {
    let Some(step) = steps(pointer).next() else { return std::mem::replace(owned, Value::Null) };
    let (entry, below) = match object {
        Value::Array(items) => {
            let item = step.parse().ok().and_then(|index: usize| items.get(index)).unwrap_or(&Value::Null);
            (
                owned
                    .fields()
                    .map(|(entry, _)| entry)
                    .find(|entry| stands_for(entry, item))
                    .cloned()
                    .unwrap_or_default(),
                item,
            )
        }
        _ => (format!("f:{step}"), &object[&step]),
    };
    let Some(fields) = owned.get_mut(&entry) else { return Value::Null };
    let taken = split_off(fields, &pointer[escape(&step).len() + 1..], below);
    if fields.is_null()
        || (!taken.is_null() && fields.fields().all(|(entry, _)| entry == ".") && !entry.starts_with("k:"))
    {
        owned.as_object_mut().map(|fields| fields.remove(&entry));
    }
    if taken.is_null() { taken } else { serde_json::json!({entry: taken}) }
}

/// Removes from `value` the fields that are in `owned` and in none of the sets that are `staying`.
pub(crate) fn strip(value: &mut Value, owned: &Value, staying: &[&Value]) {
    for (entry, fields) in owned.fields() {
        let staying: Vec<&Value> = staying.iter().filter_map(|set| set.get(entry)).collect();
        let goes = staying.is_empty() && (fields.fields().next().is_none() || fields.get(".").is_some());
        match (&mut *value, entry.strip_prefix("f:")) {
            (Value::Object(map), Some(key)) if goes => drop(map.remove(key)),
            (Value::Object(map), Some(key)) => {
                map.get_mut(key).into_iter().for_each(|field| strip(field, fields, &staying))
            }
            (Value::Array(items), None) if goes => items.retain(|item| !stands_for(entry, item)),
            (Value::Array(items), None) => items
                .iter_mut()
                .filter(|item| stands_for(entry, item))
                .for_each(|item| strip(item, fields, &staying)),
            _ => {}
        }
    }
}
