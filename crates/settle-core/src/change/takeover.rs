//! Takes over objects and fields that another tool, such as kubectl or Helm, has applied before.

use serde_json::{Value, json};

use crate::{
    Json, field_set,
    owner_label::{OwnerLabel, PART_OF},
    ownership::{self, FIELD_MANAGER},
};

/// The annotation that a client-side `kubectl apply` leaves on an object.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Names the set or the Helm release that `live` belongs to, unless that is the set which `owner_label` stands for.
pub fn other_owner(live: &Value, owner_label: &OwnerLabel) -> Option<String> {
    let set = live.label(PART_OF);
    let is_ours = owner_label.is_on(live) && (owner_label.key == PART_OF || set.is_none());
    if is_ours {
        None
    } else if let Some(set) = set {
        Some(format!("another set ({PART_OF}={set})"))
    } else {
        live.annotation("meta.helm.sh/release-name").map(|release| format!("the Helm release {release}"))
    }
}

/// Returns the `managedFields` to store before our first write to an object, or `None` if they need no change.
///
/// The fields of client-side applies become ours, and on adoption so do those of the earlier owner. Otherwise
/// they would stay in the object when they leave the manifest, since the other tool would still own them. The
/// fields in `spared` stay with that tool; each is a JSON pointer with the object that it points into.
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
    let mut ours = json!({});
    let mut others = Vec::new();
    for mut entry in entries.iter().cloned() {
        if is_inherited(&entry) {
            let mut fields = std::mem::replace(&mut entry["fieldsV1"], json!({}));
            for (pointer, object) in spared {
                let stays_theirs = field_set::split_off(&mut fields, pointer, object);
                field_set::merge(&mut entry["fieldsV1"], &stays_theirs);
            }
            field_set::merge(&mut ours, &fields);
            if entry["fieldsV1"] != json!({}) {
                others.push(entry);
            }
        } else if ownership::is_ours(&entry) {
            field_set::merge(&mut ours, &entry["fieldsV1"]);
        } else {
            others.push(entry);
        }
    }
    others.push(json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": first["apiVersion"],
        "time": first["time"],
        "fieldsType": "FieldsV1",
        "fieldsV1": ours,
    }));
    Some(others.into())
}

/// Corrects `applied`, the result of a dry-run apply, for a takeover. A real run first stores the `inherited`
/// managed fields, so its apply also removes those of them that the manifest does not set.
pub fn without_inherited(applied: &Value, inherited: &Value) -> Value {
    let (ours, others): (Vec<&Value>, Vec<&Value>) =
        inherited.items().iter().partition(|entry| ownership::is_ours(entry));
    let applied_fields = ownership::our_fields(applied);
    let staying: Vec<&Value> =
        others.iter().map(|entry| &entry["fieldsV1"]).chain(applied_fields.as_deref()).collect();
    let mut object = applied.clone();
    for entry in ours {
        field_set::remove_owned(&mut object, &entry["fieldsV1"], &staying);
    }
    object
}
