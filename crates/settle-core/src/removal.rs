//! Which members of a set may be deleted, and in what order.

use std::collections::HashSet;

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, desired::Mark, kinds, ownership};

/// `"true"` on an object does for it what `--delete-data` does for all.
pub const DISPOSABLE: &str = "kubesettle.dev/delete-data";

pub struct Terms {
    pub mark: Mark,
    /// Delete Namespaces, CRDs, claims and volumes too.
    pub deletes_data: bool,
    /// What stays in the cluster on purpose: the input, and the inventory.
    pub staying: HashSet<ObjectId>,
}

pub struct Keep {
    pub reason: String,
    /// It is still the set's, for a later run to delete when told to.
    pub is_member: bool,
}

/// Gives the reason to keep an object, if it has one.
type Guard = fn(&Value, &Terms) -> Option<String>;

/// Each with whether the object stays a member.
const GUARDS: [(Guard, bool); 4] =
    [(not_provably_ours, false), (marked_to_keep, false), (still_needed, true), (holds_other_data, true)];

pub fn keep(live: &Value, terms: &Terms) -> Option<Keep> {
    GUARDS
        .iter()
        .find_map(|(guard, is_member)| Some(Keep { reason: guard(live, terms)?, is_member: *is_member }))
}

fn not_provably_ours(live: &Value, terms: &Terms) -> Option<String> {
    (!terms.mark.is_on(live) || ownership::our_fields(live).is_none())
        .then(|| "it is not in this set any more".into())
}

fn marked_to_keep(live: &Value, _: &Terms) -> Option<String> {
    const MARKERS: [(&str, &str); 6] = [
        ("helm.sh/resource-policy", "keep"),
        ("kapp.k14s.io/delete-strategy", "orphan"),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ("cli-utils.sigs.k8s.io/on-remove", "keep"),
        ("argocd.argoproj.io/sync-options", "Prune=false"),
        ("argocd.argoproj.io/sync-options", "Delete=false"),
    ];
    let (key, value) = MARKERS.iter().find(|(key, value)| {
        let given = live.annotation(key).or(live.label(key)).unwrap_or_default();
        given.split(',').any(|option| option.trim() == *value)
    })?;
    Some(format!("it is marked {key}: {value}"))
}

fn still_needed(live: &Value, terms: &Terms) -> Option<String> {
    let needs = |id: &&ObjectId| match GroupKind::of(live).pair() {
        kinds::NAMESPACE => id.namespace == live.name(),
        kinds::CRD => id.kind == kinds::defined_by(live),
        _ => false,
    };
    terms.staying.iter().filter(needs).min().map(|id| format!("{id} would go with it"))
}

fn holds_other_data(live: &Value, terms: &Terms) -> Option<String> {
    let contents = match GroupKind::of(live).pair() {
        _ if terms.deletes_data || live.annotation(DISPOSABLE) == Some("true") => return None,
        kinds::NAMESPACE => "everything in it",
        kinds::CRD => "every resource of its kind",
        kinds::CLAIM | ("", "PersistentVolume") => "its data",
        _ => return None,
    };
    Some(format!("{contents} would go with it; --delete-data deletes it"))
}

/// Lower ranks go first: nothing outlives what serves it, and controllers see out what they finalize.
pub fn rank(live: &Value) -> u8 {
    let kind = GroupKind::of(live);
    let is_finalized =
        live["metadata"]["finalizers"].texts().any(|finalizer| !finalizer.starts_with("kubernetes.io/"));
    match kind.pair() {
        kinds::NAMESPACE => 5,
        kinds::CRD => 1,
        _ if !kinds::is_built_in(&kind) => 0,
        (kinds::ADMISSION, _) | kinds::API_SERVICE => 2,
        kinds::CLAIM | ("", "PersistentVolume") => 4,
        _ if is_finalized => 0,
        ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => 3,
        _ => 4,
    }
}
