//! Tells the objects that are Settle's own from those that it has only added fields to.
//!
//! That can be seen only at the first write, so a *shared* object gets an annotation then. The annotation also lists the
//! fields that others had set before Settle did. Those stay when the object leaves the input, and the rest are removed.

use serde_json::{Value, json};

use super::managed_fields::ManagedFields;
use crate::{GroupKind, Json, field_set, kinds, owner_label::SHARED_ANNOTATION, ownership};

/// The version of the annotation's value that this release writes.
const FORMAT: u64 = 1;

/// What is reported of a shared object that has left the input.
pub const RELEASE_REASON: &str =
    "Settle did not make it, so it stays and only loses the fields that Settle added";

/// The field managers under which kubectl makes whole objects. A bare `kubectl` is its server-side apply.
const KUBECTL_CREATORS: [&str; 5] =
    ["kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-expose", "kubectl-run"];

const ADDON_MANAGER_LABEL: &str = "addonmanager.kubernetes.io/mode";

/// Returns true if Settle may add fields to this object, but never delete it.
pub fn is_shared(live: &Value) -> bool {
    live.annotation(SHARED_ANNOTATION).is_some() || is_part_of_kubernetes(live)
}

/// Returns true for the objects that a kubelet or the control plane makes for itself.
pub(crate) fn is_part_of_kubernetes(live: &Value) -> bool {
    let name = live.name();
    match GroupKind::of(live).pair() {
        kinds::NODE => true,
        kinds::NAMESPACE => matches!(name, "default" | "kube-system" | "kube-public" | "kube-node-lease"),
        kinds::CONFIG_MAP => name == "kube-root-ca.crt",
        kinds::SERVICE => name == "kubernetes" && live.namespace() == "default",
        ("", "ServiceAccount") => name == "default",
        ("scheduling.k8s.io", "PriorityClass") => name.starts_with("system-"),
        (kinds::RBAC, _) => {
            live.label("kubernetes.io/bootstrapping").is_some() && has_manager(live, &["kube-apiserver"])
        }
        _ => false,
    }
}

pub(crate) fn was_made_with_kubectl(live: &Value) -> bool {
    has_manager(live, &KUBECTL_CREATORS)
}

/// Returns true if Settle's first write to `live` would take it over from `kubectl create` or a server-side apply, which
/// leave no record of whether the manifest that they were given is this one.
pub fn is_first_write_after_kubectl(live: &Value) -> bool {
    ownership::our_fields(live).is_none() && was_made_with_kubectl(live) && !was_applied_client_side(live)
}

/// Returns true if a first write of `body` only adds to an object that stays someone else's. It does unless the user has
/// managed the object with kubectl so far, and the manifest describes all of it.
pub(super) fn only_adds_to(body: &Value, live: &Value, is_valid_alone: bool) -> bool {
    if is_kept_by_addon_manager(body, live) {
        return true;
    }
    // Settle creates some namespaces with nothing but a name, before it applies their manifests.
    if was_applied_client_side(live) || has_manager(live, &[ownership::FIELD_MANAGER]) {
        return false;
    }
    let has_content = |object: &Value| {
        // The server gives even an empty Secret its default type.
        let mut fields =
            object.fields().filter(|(key, value)| !value.is_null() && (*key != "type" || *value != "Opaque"));
        fields.any(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status"))
    };
    let is_only_metadata =
        !has_content(body) && has_content(live) && GroupKind::of(live).pair() != kinds::NAMESPACE;
    let lacks_keys = ["data", "binaryData"]
        .iter()
        .any(|map| live[map].fields().any(|(key, _)| body[map].get(key).is_none()));
    // An object that was created with no fields has no managers, and so does not show who made it.
    let has_other_maker = !was_made_with_kubectl(live) && has_managers(live);
    has_other_maker || is_only_metadata || lacks_keys || !is_valid_alone
}

/// Returns true if the addon manager of a managed cluster has made `live`. It uses `kubectl apply`, as a user would.
pub(super) fn is_kept_by_addon_manager(body: &Value, live: &Value) -> bool {
    live.label(ADDON_MANAGER_LABEL).is_some() && body.label(ADDON_MANAGER_LABEL).is_none()
}

/// Annotates `body` as shared, and notes which of its fields others have set in `live`. It fails if a newer Settle has
/// written the annotation.
pub(super) fn mark(body: &mut Value, live: &Value) -> Result<(), String> {
    let mut found = fields_found(live)?;
    for entry in ManagedFields::of(live).others {
        field_set::merge(&mut found, &field_set::present_in(&entry["fieldsV1"], body));
    }
    // The server does not track who edits an object that has no managers, such as a `default` ServiceAccount.
    if !has_managers(live) {
        field_set::merge(&mut found, &field_set::present_in(&field_set::of(live), body));
    }
    body["metadata"]["annotations"][SHARED_ANNOTATION] =
        json!({"format": FORMAT, "found": found}).to_string().into();
    Ok(())
}

/// Returns the `managedFields` to store so that an empty apply removes only what Settle has added to `live`, or `None` if
/// they need no change. It fails if a newer Settle has written the annotation.
pub fn managed_fields_for_release(live: &Value) -> Result<Option<Value>, String> {
    let mut managed = ManagedFields::of(live);
    // Fields that nobody owns would be removed along with their parents, so they go to the manager of Settle's patches.
    let found = field_set::take_leaves(&mut managed.ours, &fields_found(live)?);
    managed.give_up(found);
    Ok(managed.if_changed_from(live))
}

fn fields_found(live: &Value) -> Result<Value, String> {
    let mut record: Value =
        serde_json::from_str(live.annotation(SHARED_ANNOTATION).unwrap_or_default()).unwrap_or_default();
    crate::refuse_newer(format_args!("its {SHARED_ANNOTATION}"), &record["format"], FORMAT)
        .map_err(|error| error.message)?;
    Ok(record.get_mut("found").map(Value::take).filter(Value::is_object).unwrap_or_else(|| json!({})))
}

/// The annotation alone does not show this, since some controllers and installers write or copy it too.
fn was_applied_client_side(live: &Value) -> bool {
    live.annotation(super::takeover::LAST_APPLIED).is_some()
        && (was_made_with_kubectl(live) || has_manager(live, &["before-first-apply"]) || !has_managers(live))
}

fn has_managers(live: &Value) -> bool {
    !live["metadata"]["managedFields"].items().is_empty()
}

fn has_manager(live: &Value, names: &[&str]) -> bool {
    let mut entries = live["metadata"]["managedFields"].items().iter();
    entries.any(|entry| names.contains(&entry["manager"].text()) && entry["subresource"].is_null())
}
