//! Takes over objects and fields that another tool, such as kubectl or Helm, has applied before.

use serde_json::{Value, json};

use super::managed_fields::ManagedFields;
use crate::{
    GroupKind, Json, field_set, kinds,
    owner_label::{OwnerLabel, PART_OF},
    release_mark::{ReleaseId, ReleaseMark},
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
        ReleaseId::of(live).map(|release| format!("the Helm release {}", release.name))
    }
}

/// Returns true if `live` belongs to the release that its manifest is part of, and to no set. Helm leaves such an object
/// behind when it creates one, and it may be taken over along with the release.
pub fn is_in_same_release(live: &Value, mark: Option<&ReleaseMark>) -> bool {
    live.label(PART_OF).is_none()
        && mark.is_some_and(|mark| ReleaseId::of(live).as_ref() == Some(&mark.release))
}

/// Says how much of an existing object a write takes over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takeover {
    /// The manifest only adds to the object.
    Partial,
    /// The manifest succeeds the one from which kubectl made the object.
    Whole,
    /// The object is taken from another set or from a Helm release.
    Adoption,
    /// The object is in the set already, and Helm may have upgraded its release or rolled it back.
    AfterHelm,
}

/// The fields that stay with whoever created an object. They cannot be changed, or are there for a controller.
const CREATORS_FIELDS: [&str; 4] =
    ["/immutable", "/metadata/finalizers", "/metadata/ownerReferences", "/type"];

/// Makes Settle the owner of the fields that its predecessor has set.
///
/// Otherwise they would stay in the object although the manifest lacks them, since the other tool would still own them.
/// The fields in `spared` stay with that tool; each is a JSON pointer with the object that it points into.
pub(super) fn inherit(
    managed: &mut ManagedFields,
    live: &Value,
    takeover: Takeover,
    spared: &[(String, &Value)],
) {
    let creator = creator(managed, live).filter(|_| matches!(takeover, Takeover::Whole | Takeover::Adoption));
    let is_adoption = takeover == Takeover::Adoption;
    let is_inherited = |entry: &&mut Value| {
        entry["subresource"].text().is_empty()
            && match entry["manager"].text() {
                manager if takeover == Takeover::AfterHelm => manager == "helm",
                "kubectl-client-side-apply" => true,
                "before-first-apply" => live.annotation(LAST_APPLIED).is_some(),
                "helm" => is_adoption,
                "kubectl" if is_adoption => entry["operation"] == "Apply",
                manager => Some(manager) == creator,
            }
    };
    let mut spared = spared.to_vec();
    if creator.is_some() {
        spared.extend(CREATORS_FIELDS.map(|pointer| (pointer.to_owned(), live)));
    }
    for entry in managed.others.iter_mut().filter(is_inherited) {
        let mut fields = std::mem::replace(&mut entry["fieldsV1"], json!({}));
        for (pointer, object) in &spared {
            let stays_theirs = field_set::split_off(&mut fields, pointer, object);
            field_set::merge(&mut entry["fieldsV1"], &stays_theirs);
        }
        field_set::merge(&mut managed.ours, &fields);
        managed.api_version = entry["apiVersion"].clone();
    }
}

/// Returns the field manager under which `kubectl create` or a server-side `kubectl apply` has made `live`, if either has.
fn creator(managed: &ManagedFields, live: &Value) -> Option<&'static str> {
    let has = |manager: &str| managed.others.iter().any(|entry| entry["manager"] == manager);
    // Little in these kinds can be changed, and one that was restored from an export has fields that controllers chose.
    let is_fixed = matches!(
        GroupKind::of(live).pair(),
        kinds::CLAIM | kinds::JOB | kinds::POD | ("", "PersistentVolume")
    );
    if is_fixed || live.annotation(LAST_APPLIED).is_some() {
        return None;
    }
    ["kubectl-create", "kubectl"].into_iter().find(|manager| has(manager))
}

/// Returns true for the manifest of a custom resource that has less than half of the fields of the `spec` in `live`. Few
/// CRDs require any field, so the server cannot say whether such a manifest is meant as a whole object.
pub(super) fn may_be_patch(body: &Value, live: &Value) -> bool {
    let described = live["spec"].fields().filter(|(key, _)| body["spec"].get(key).is_some()).count();
    !kinds::is_built_in(&GroupKind::of(live)) && 2 * described < live["spec"].fields().count()
}
