//! Objects and fields that another tool applied before.

use serde_json::{Value, json};

use crate::{
    Json,
    desired::{Mark, PART_OF},
    ownership::{self, FIELD_MANAGER},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The set or release that an object belongs to, if that is not ours.
pub fn other_owner(live: &Value, mark: &Mark) -> Option<String> {
    match (live.label(PART_OF), live.annotation("meta.helm.sh/release-name")) {
        _ if mark.is_on(live) && (mark.key == PART_OF || live.label(PART_OF).is_none()) => None,
        (Some(set), _) => Some(format!("another set ({PART_OF}={set})")),
        (None, release) => release.map(|release| format!("the Helm release {release}")),
    }
}

/// The object's `managedFields`, with those of client-side applies made ours, and on adoption those of the
/// earlier owner. Otherwise a field that leaves the manifest would stay, since they would still own it.
pub(super) fn inherited_fields(live: &Value, is_adoption: bool) -> Option<Value> {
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
    let first = entries.iter().find(|entry| is_inherited(entry))?;
    let (ours, others): (Vec<&Value>, Vec<&Value>) =
        entries.iter().partition(|entry| is_inherited(entry) || ownership::is_ours(entry));
    let mut fields = json!({});
    ours.iter().for_each(|entry| unite(&mut fields, &entry["fieldsV1"]));
    let merged = json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": first["apiVersion"],
        "time": first["time"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    });
    Some(others.into_iter().cloned().chain([merged]).collect())
}

fn unite(fields: &mut Value, more: &Value) {
    for (key, below) in more.fields() {
        if !fields[key].is_object() {
            fields[key] = json!({});
        }
        unite(&mut fields[key], below);
    }
}
