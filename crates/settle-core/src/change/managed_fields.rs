//! Edits an object's `managedFields` before an apply.
//!
//! An apply removes a field only if Settle owned it, no longer sets it, and shares it with nobody. So to have the server
//! remove any other field, in the same request as the rest of the change, Settle first makes itself its only owner.

use serde_json::{Value, json};

use crate::{
    Json, field_set,
    ownership::{self, FIELD_MANAGER},
};

/// The entries of `managedFields`, with Settle's field set apart from the others.
#[derive(PartialEq)]
pub(super) struct ManagedFields {
    pub(super) ours: Value,
    /// The API version in whose terms `ours` is written.
    pub(super) api_version: Value,
    pub(super) others: Vec<Value>,
    time: Value,
}

impl ManagedFields {
    pub(super) fn of(live: &Value) -> Self {
        Self::from_entries(&live["metadata"]["managedFields"], live)
    }

    pub(super) fn from_entries(entries: &Value, live: &Value) -> Self {
        let (ours, others): (Vec<Value>, Vec<Value>) =
            entries.items().iter().cloned().partition(ownership::is_ours);
        let mut ours = ours.into_iter().next().unwrap_or_else(|| {
            json!({"apiVersion": live["apiVersion"], "fieldsV1": {}, "time": live["metadata"]["creationTimestamp"]})
        });
        Self {
            ours: ours["fieldsV1"].take(),
            api_version: ours["apiVersion"].take(),
            time: ours["time"].take(),
            others,
        }
    }

    /// Takes the fields that Settle is about to drop away from the managers that share them, unless those have applied
    /// them and so mean to keep them. kubectl's server-side apply is Settle's predecessor, and does not count as such.
    pub(super) fn unshare_dropped(&mut self, body: &Value) {
        let dropped = field_set::absent_from(&self.ours, body);
        for entry in &mut self.others {
            let is_passive = entry["operation"] == "Update" || entry["manager"] == "kubectl";
            if is_passive && entry["subresource"].is_null() {
                field_set::take_shared(&mut entry["fieldsV1"], &dropped);
            }
        }
    }

    /// Makes Settle the only owner of these fields, each with all that is in it.
    pub(super) fn claim(&mut self, fields: &Value) {
        for entry in &mut self.others {
            field_set::take_whole(&mut entry["fieldsV1"], fields);
        }
        field_set::merge(&mut self.ours, fields);
    }

    /// Records fields as set by a past update, which keeps them in the object and makes nobody maintain them.
    pub(super) fn give_up(&mut self, fields: Value) {
        self.others.push(self.entry(&format!("{FIELD_MANAGER}-released"), "Update", fields));
    }

    /// Returns the entries to store, or `None` if they are those that `live` has.
    pub(super) fn if_changed_from(mut self, live: &Value) -> Option<Value> {
        let has_fields = |entry: &Value| entry["fieldsV1"] != json!({});
        let mut before = Self::of(live);
        before.others.retain(has_fields);
        self.others.retain(has_fields);
        (self != before).then(|| self.into_entries())
    }

    pub(super) fn into_entries(mut self) -> Value {
        let ours = self.ours.take();
        self.others.push(self.entry(FIELD_MANAGER, "Apply", ours));
        self.others.into()
    }

    fn entry(&self, manager: &str, operation: &str, fields: Value) -> Value {
        json!({
            "manager": manager,
            "operation": operation,
            "apiVersion": self.api_version,
            "time": self.time,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        })
    }
}

/// Returns the entries of `managed_fields` as if every manager had used `api_version`.
///
/// To apply an object, the server converts it to the version of each entry. For a CRD without a conversion webhook that
/// only changes the version's name, so it fails once the object has a field that an older version lacks.
pub fn in_version(managed_fields: &Value, api_version: &Value) -> Value {
    let relabel = |entry: &Value| {
        let mut entry = entry.clone();
        entry["apiVersion"] = api_version.clone();
        entry
    };
    managed_fields.items().iter().map(relabel).collect()
}

/// Removes from `object` what an apply of `body` would remove if these were its `managed_fields`. A dry run cannot store
/// them first, so this corrects its result.
pub fn without_dropped(object: &Value, managed_fields: &Value, body: &Value) -> Value {
    let managed = ManagedFields::from_entries(managed_fields, object);
    let others: Vec<&Value> = managed.others.iter().map(|entry| &entry["fieldsV1"]).collect();
    let mut object = object.clone();
    field_set::remove_dropped(&mut object, &managed.ours, body, &others);
    object
}

/// Guesses what applying `body` would make of `live`, for when the server will not say.
pub fn overlay(live: Option<&Value>, body: &Value) -> Value {
    match (live, body) {
        (Some(Value::Object(fields)), Value::Object(changes)) => {
            let changed = changes.iter().map(|(key, value)| (key.clone(), overlay(fields.get(key), value)));
            fields.clone().into_iter().chain(changed).collect()
        }
        (Some(Value::Array(items)), Value::Array(changes)) => {
            let counterpart = |index: usize, item: &Value| match &item["name"] {
                Value::Null => items.get(index).filter(|other| ownership::resembles(item, other)),
                name => items.iter().find(|other| other["name"] == *name),
            };
            changes.iter().enumerate().map(|(index, item)| overlay(counterpart(index, item), item)).collect()
        }
        _ => body.clone(),
    }
}
