//! Takes over objects and fields that another tool, such as kubectl or Helm, has applied before.

use serde_json::{Value, json};

use super::managed_fields::ManagedFields;
use crate::{
    Json, field_set,
    owner_label::{OwnerLabel, PART_OF},
};

/// The annotation that a client-side `kubectl apply` leaves on an object.
pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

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

/// Makes Settle the owner of the fields of client-side applies, and on adoption of those of the earlier owner too.
///
/// Otherwise they would stay in the object although the manifest lacks them, since the other tool would still own them.
/// The fields in `spared` stay with that tool; each is a JSON pointer with the object that it points into.
pub(super) fn inherit(
    managed: &mut ManagedFields,
    live: &Value,
    is_adoption: bool,
    spared: &[(String, &Value)],
) {
    let is_inherited = |entry: &&mut Value| {
        entry["subresource"].text().is_empty()
            && match entry["manager"].text() {
                "kubectl-client-side-apply" => true,
                "before-first-apply" => live.annotation(LAST_APPLIED).is_some(),
                "helm" => is_adoption,
                "kubectl" => is_adoption && entry["operation"] == "Apply",
                _ => false,
            }
    };
    for entry in managed.others.iter_mut().filter(is_inherited) {
        let mut fields = std::mem::replace(&mut entry["fieldsV1"], json!({}));
        for (pointer, object) in spared {
            let stays_theirs = field_set::split_off(&mut fields, pointer, object);
            field_set::merge(&mut entry["fieldsV1"], &stays_theirs);
        }
        field_set::merge(&mut managed.ours, &fields);
        managed.api_version = entry["apiVersion"].clone();
    }
}
