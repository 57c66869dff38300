//! Detects drift by reading an object's `managedFields`.
//!
//! Comparing values would mistake defaults, canonical quantities and admission mutations for drift. Ownership
//! does not: whoever changes or removes a field takes it out of our field set, and nothing else does.

use std::borrow::Cow;

use jiff::Timestamp;
use serde_json::Value;

use crate::{Json, field_set, pointer, release_mark::NAME_ANNOTATION};

/// The name under which Settle's writes appear in `managedFields`.
pub const FIELD_MANAGER: &str = "settle";
/// The key that [`pack`] adds to an entry of Helm's. Its value says whether Helm has changed the pod template.
const PACKED_HELM_KEY: &str = "helm";
/// How the names of field managers start when a person is making the change. Their changes count as drift.
const MANUAL_TOOLS: [&str; 6] = ["kubectl", "helm", "k9s", "curl", "Mozilla", "before-first-apply"];

/// Returns true if this field manager stands for a person, and not for a controller.
pub(crate) fn is_manual_tool(manager: &str) -> bool {
    MANUAL_TOOLS.iter().any(|tool| manager.starts_with(tool))
}

/// Returns true if this entry of `managedFields` records Settle's own applies.
pub(crate) fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER
        && entry["operation"] == "Apply"
        && entry["subresource"].text().is_empty()
}

/// Returns true if this entry of `managedFields` records Helm's writes. It holds after [`pack`] too.
pub(crate) fn is_helms(entry: &Value) -> bool {
    (entry["manager"] == "helm" && entry["subresource"].is_null()) || entry[PACKED_HELM_KEY].is_boolean()
}

/// Returns true if Helm owns any field of the object.
pub(crate) fn was_written_by_helm(live: &Value) -> bool {
    others(live).any(is_helms)
}

/// Returns when Helm last wrote a workload, if it has changed the pod template and so has replaced the pods.
pub(crate) fn rollout_by_helm(live: &Value) -> Option<Timestamp> {
    others(live).find(|entry| is_helms(entry) && is_rollout_by_helm(entry))?["time"].time()
}

/// An update comes to own only the fields that it changes.
fn is_rollout_by_helm(entry: &Value) -> bool {
    let is_update_of_template =
        entry["operation"] == "Update" && !entry["fieldsV1"]["f:spec"]["f:template"].is_null();
    is_update_of_template || entry[PACKED_HELM_KEY] == true
}

/// Returns true if Settle has marked the object as part of a Helm release.
pub(crate) fn has_our_release_mark(live: &Value) -> bool {
    live.annotation(NAME_ANNOTATION).is_some()
        && our_fields(live).is_some_and(|fields| {
            !fields["f:metadata"]["f:annotations"][format!("f:{NAME_ANNOTATION}")].is_null()
        })
}

/// Returns the set of fields that Settle has applied and still owns, or `None` if it has no entry in
/// `managedFields`.
pub fn our_fields(live: &Value) -> Option<Cow<'_, Value>> {
    let entry = live["metadata"]["managedFields"].items().iter().find(|entry| is_ours(entry))?;
    Some(match &entry["fieldsV1"] {
        Value::String(packed) => Cow::Owned(serde_json::from_str(packed).unwrap_or_default()),
        fields => Cow::Borrowed(fields),
    })
}

/// Shrinks the `managedFields` of an object that is kept in memory, where they would take more room than all
/// the rest. Our field set becomes a string, which [`our_fields`] can read. Other entries keep only their
/// time, whether they are Helm's, and their manager if [`template_editor`] needs it.
pub fn pack(live: &mut Value) {
    let Some(Value::Array(entries)) = live.pointer_mut("/metadata/managedFields") else { return };
    for entry in entries {
        if is_ours(entry) {
            if entry["fieldsV1"].is_object() {
                entry["fieldsV1"] = entry["fieldsV1"].to_string().into();
            }
        } else {
            let keeps_manager = is_edit_of_template(entry);
            let of_helm = is_helms(entry).then(|| is_rollout_by_helm(entry));
            if let Some(entry) = entry.as_object_mut() {
                entry.retain(|key, _| key == "time" || (key == "manager" && keeps_manager));
                entry.extend(of_helm.map(|is_rollout| (PACKED_HELM_KEY.into(), is_rollout.into())));
            }
        }
    }
}

/// Returns the other manager that has last set a field in the spec of a workload's pod template, if anyone has.
pub fn template_editor(live: &Value) -> Option<&str> {
    let edits = others(live).filter(|entry| is_edit_of_template(entry));
    edits.max_by_key(|entry| entry["time"].time())?["manager"].as_str()
}

/// An entry that [`pack`] has left a manager and no fields is one of these.
fn is_edit_of_template(entry: &Value) -> bool {
    match &entry["fieldsV1"] {
        Value::Null => entry["manager"].is_string(),
        fields => fields["f:spec"]["f:template"].get("f:spec").is_some(),
    }
}

/// Returns the fields that `desired` sets and that we no longer own in `live`, as JSON pointers in the order
/// of `desired`.
pub(crate) fn lost(desired: &Value, live: &Value) -> Vec<String> {
    let mut finder = DriftFinder::default();
    let owned = &*our_fields(live).unwrap_or_default();
    // An object's identity has no owner.
    finder.fields(desired, live, owned, &["apiVersion", "kind", "metadata"]);
    finder.pointer = "/metadata".into();
    finder.fields(&desired["metadata"], &live["metadata"], &owned["f:metadata"], &["name", "namespace"]);
    // Others may add to a mapping or list that our manifest leaves empty, unless it is atomic: then they have
    // replaced ours. Only their field sets show which it is, so if the cache has dropped those, it counts as
    // lost.
    let is_replaced = |pointer: &String| {
        others(live).any(|entry| {
            entry["fieldsV1"].is_null()
                || field_set::fields_at(&entry["fieldsV1"], pointer, desired)
                    .as_object()
                    .is_some_and(|fields| fields.is_empty())
        })
    };
    finder.lost.extend(finder.filled.into_iter().filter(is_replaced));
    finder.lost
}

/// Returns the other manager that owns the field of `desired` at `pointer`. There is none if the field was removed.
pub(crate) fn other_manager<'a>(pointer: &str, desired: &Value, live: &'a Value) -> Option<&'a str> {
    let owns_it = |entry: &&Value| !field_set::fields_at(&entry["fieldsV1"], pointer, desired).is_null();
    others(live).find(owns_it)?["manager"].as_str()
}

/// Returns the other manager that owns the field of `desired` at `pointer` as one whole, and none of its parts.
pub(crate) fn atomic_owner<'a>(pointer: &str, desired: &Value, live: &'a Value) -> Option<&'a str> {
    let owns_it = |entry: &&Value| {
        field_set::fields_at(&entry["fieldsV1"], pointer, desired)
            .as_object()
            .is_some_and(|fields| fields.is_empty())
    };
    others(live).find(owns_it)?["manager"].as_str()
}

/// Returns the entries of `managedFields` that are not ours.
fn others(live: &Value) -> impl Iterator<Item = &Value> {
    live["metadata"]["managedFields"].items().iter().filter(|entry| !is_ours(entry))
}

/// Walks a manifest, the live object and our field set side by side, and collects the fields that we have lost.
#[derive(Default)]
struct DriftFinder {
    /// The JSON pointer of the field that is being visited.
    pointer: String,
    lost: Vec<String>,
    /// The mappings and lists that are empty in the manifest, have content in the cluster, and are not ours.
    filled: Vec<String>,
}

impl DriftFinder {
    /// Calls `visit` with the pointer moved down to `key`.
    fn at(&mut self, key: &str, visit: impl FnOnce(&mut Self)) {
        let parent = self.pointer.len();
        self.pointer.extend(["/", &pointer::escape(key)]);
        visit(self);
        self.pointer.truncate(parent);
    }

    fn fields(&mut self, desired: &Value, live: &Value, owned: &Value, except: &[&str]) {
        for (key, value) in desired.fields().filter(|(key, _)| !except.contains(&key.as_str())) {
            self.at(key, |finder| finder.value(value, &live[key], &owned[["f:", key].concat()]));
        }
    }

    fn value(&mut self, desired: &Value, live: &Value, owned: &Value) {
        let is_leaf = owned.fields().next().is_none();
        match desired {
            _ if desired.is_null() || (sets_nothing(desired) && sets_nothing(live)) => {}
            _ if sets_nothing(desired) => {
                if owned.is_null() {
                    self.filled.push(self.pointer.clone());
                }
                if owned.is_null() || !is_leaf {
                    self.fields(desired, live, owned, &[]);
                }
            }
            // A mapping that we own without any of its fields is either atomic, or is schemaless and has lost every one
            // of them. Only its values tell which.
            Value::Object(_) if is_leaf && !owned.is_null() && resembles(desired, live) => {}
            Value::Object(_) if live.is_object() => self.fields(desired, live, owned, &[]),
            Value::Array(items) if !is_leaf => {
                for (index, item) in items.iter().enumerate() {
                    self.at(&index.to_string(), |finder| finder.item(item, live, owned));
                }
            }
            _ if owned.is_null() || desired.is_object() => self.lost.push(self.pointer.clone()),
            _ => {}
        }
    }

    /// Visits one item of a list. `live` and `owned` are those of the whole list.
    fn item(&mut self, item: &Value, live: &Value, owned: &Value) {
        let Some((key, fields)) = field_set::find_item(owned, item) else {
            self.lost.push(self.pointer.clone());
            return;
        };
        if item.is_object() {
            let live_item = live.items().iter().find(|other| field_set::identifies(key, other));
            self.value(item, live_item.unwrap_or(&Value::Null), fields);
        }
    }
}

/// Returns true for null, an empty list, or a mapping that holds only such values.
fn sets_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(sets_nothing),
        _ => false,
    }
}

/// Returns true if `live` holds every value of `desired`. It allows for the API server leaving out zero
/// values and storing numbers as text.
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
