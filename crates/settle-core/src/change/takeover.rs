//! Objects and fields that another tool applied before.

use serde_json::{Value, json};

use crate::{
    Json,
    desired::{OwnerLabel, PART_OF},
    ownership::{self, FIELD_MANAGER},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The set or release that an object belongs to, if that is not ours.
pub fn other_owner(live: &Value, owner_label: &OwnerLabel) -> Option<String> {
    match (live.label(PART_OF), live.annotation("meta.helm.sh/release-name")) {
        _ if owner_label.is_on(live) && (owner_label.key == PART_OF || live.label(PART_OF).is_none()) => None,
        (Some(set), _) => Some(format!("another set ({PART_OF}={set})")),
        (None, release) => release.map(|release| format!("the Helm release {release}")),
    }
}

/// The object's `managedFields` for our first write to it: those of client-side applies are made ours, and on
/// adoption those of the earlier owner. Otherwise a field that leaves the manifest would stay, since they would
/// still own it. The fields at `spared`, which are pointers into an object each, stay theirs.
pub(super) fn inherited_fields(
    live: &Value,
    is_adoption: bool,
    spared: &[(String, &Value)],
) -> Option<Value> {
    let is_inherited = |entry: &Value| {
        entry["subresource"].text().is_empty()
            && match entry["manager"].text() {
                "kubectl-client-side-apply" => true,
                "before-first-apply" => live.annotation(LAST_APPLIED).is_some(),
                "helm" => is_adoption,
                "kubectl" => is_adoption && entry["operation"] == "Apply",
                _ => false,
            }
    };
    let entries = live["metadata"]["managedFields"].items();
    let is_first_write = is_adoption || ownership::our_fields(live).is_none();
    let first = entries.iter().find(|entry| is_first_write && is_inherited(entry))?;
    let (mut ours, mut others) = (json!({}), Vec::new());
    for mut entry in entries.iter().cloned() {
        if is_inherited(&entry) {
            let mut fields = std::mem::replace(&mut entry["fieldsV1"], json!({}));
            for (pointer, object) in spared {
                unite(&mut entry["fieldsV1"], &ownership::split_off(&mut fields, pointer, object));
            }
            unite(&mut ours, &fields);
            others.extend((entry["fieldsV1"] != json!({})).then_some(entry));
        } else if ownership::is_ours(&entry) {
            unite(&mut ours, &entry["fieldsV1"]);
        } else {
            others.push(entry);
        }
    }
    others.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": first["apiVersion"], "time": first["time"],
        "fieldsType": "FieldsV1", "fieldsV1": ours,
    }));
    Some(others.into())
}

/// What a dry run gave, less what the same apply removes once the `inherited` fields are ours.
pub fn without_inherited(applied: &Value, inherited: &Value) -> Value {
    let (ours, others): (Vec<&Value>, Vec<&Value>) =
        inherited.items().iter().partition(|entry| ownership::is_ours(entry));
    let applied_fields = ownership::our_fields(applied);
    let staying: Vec<&Value> =
        others.iter().map(|entry| &entry["fieldsV1"]).chain(applied_fields.as_deref()).collect();
    let mut object = applied.clone();
    ours.iter().for_each(|entry| ownership::strip(&mut object, &entry["fieldsV1"], &staying));
    object
}

fn unite(fields: &mut Value, more: &Value) {
    for (key, below) in more.fields() {
        if !fields[key].is_object() {
            fields[key] = json!({});
        }
        unite(&mut fields[key], below);
    }
}
