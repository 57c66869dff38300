//! Reads what an object's metadata says about deleting it: whether it holds data, or is someone else's.

use serde_json::Value;

use super::options::PruneOptions;
use crate::{GroupKind, Json, change, desired::DIGEST_ANNOTATION, kinds, owner_label::PART_OF, ownership};

/// The annotation that, set to `"true"`, lets one object be pruned although data goes with it.
/// `--delete-data` does the same for all.
pub const DISPOSABLE: &str = "kubesettle.dev/delete-data";

/// The tools that deploy objects and prune them again, by how the names of their field managers start.
const DEPLOYMENT_TOOLS: [(&str, &str); 7] = [
    ("argocd", "Argo CD"),
    ("helm", "Helm"),
    ("kapp", "kapp"),
    ("kustomize-controller", "Flux"),
    ("pulumi", "Pulumi"),
    ("Terraform", "Terraform"),
    ("terraform", "Terraform"),
];

/// Describes the data that would be lost with this object, unless it has none or its manifest allows that.
pub(super) fn data_in(live: &Value) -> Option<&'static str> {
    let is_meant_to_go = live.annotation(DISPOSABLE) == Some("true") || live["kind"] == kinds::STATEFUL_SET.1;
    any_data_in(live).filter(|_| !is_meant_to_go)
}

/// Describes the data that would be lost with this object, even if its manifest allows that.
pub(super) fn any_data_in(live: &Value) -> Option<&'static str> {
    match GroupKind::of(live).pair() {
        kinds::NAMESPACE => Some("everything in it"),
        kinds::CRD => Some("every resource of its kind"),
        kinds::CLAIM | ("", "PersistentVolume") => Some("its data"),
        kinds::STATEFUL_SET
            if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" =>
        {
            Some("its claims")
        }
        _ => None,
    }
}

/// Names the tool that has deployed this object since Settle last did, if any has. Helm does not count for an
/// object of the set's own releases.
pub(super) fn later_tool(live: &Value, options: &PruneOptions) -> Option<&'static str> {
    let entries = live["metadata"]["managedFields"].items();
    let our_time =
        entries.iter().find(|entry| ownership::is_ours(entry)).and_then(|entry| entry["time"].time());
    let is_in_own_release = options.is_in_own_release(live);
    let mut later = (entries.iter()).filter(|entry| {
        entry["time"].time() >= our_time && !(is_in_own_release && ownership::is_helms(entry))
    });
    later.find_map(|entry| {
        let manager = entry["manager"].text();
        let (_, tool) = DEPLOYMENT_TOOLS.iter().find(|(prefix, _)| manager.starts_with(prefix))?;
        entry["subresource"].is_null().then_some(*tool)
    })
}

/// Names the set, release or tool that this object belongs to, unless that is the run's own set.
pub(super) fn other_owner(live: &Value, options: &PruneOptions) -> Option<String> {
    let owner_label = &options.owner_label;
    let is_other_inventory =
        live.label("applyset.kubernetes.io/id").is_some_and(|id| id != owner_label.value);
    let was_applied_by_settle =
        live.annotation(DIGEST_ANNOTATION).is_some() && ownership::our_fields(live).is_some();
    if is_other_inventory {
        Some("another set".into())
    } else if was_applied_by_settle && live.label(PART_OF).is_none() && !owner_label.is_on(live) {
        Some("no set".into())
    } else {
        let owner = change::other_owner(live, owner_label).filter(|_| !options.is_in_own_release(live));
        owner.or_else(|| later_tool(live, options).map(Into::into))
    }
}
