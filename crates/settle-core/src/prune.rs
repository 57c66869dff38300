//! Which members of a set may be deleted, and in what order.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{GroupKind, Json, Object, ObjectId, desired::OwnerLabel, kinds, ownership, pod_spec};

/// `"true"` on an object does for it what `--delete-data` does for all.
pub const DISPOSABLE: &str = "kubesettle.dev/delete-data";

#[derive(Clone)]
pub struct PruneOptions {
    pub owner_label: OwnerLabel,
    /// Delete Namespaces, CRDs, claims and volumes too.
    pub deletes_data: bool,
    /// What stays in the cluster on purpose: the input, the inventory, and what is kept.
    pub staying: HashSet<ObjectId>,
    /// From [`required_config`].
    pub required: HashMap<ObjectId, ObjectId>,
}

/// The config that the pods of these objects cannot start without, each with one that reads it.
pub fn required_config(objects: &[Object]) -> HashMap<ObjectId, ObjectId> {
    let reads = objects.iter().filter(|object| object.id.kind.pair() != kinds::JOB).flat_map(|object| {
        let configs = pod_spec::template(&object.body)
            .map(|template| pod_spec::config_refs(&template["spec"], &object.id.namespace));
        configs
            .into_iter()
            .flatten()
            .filter(|config| !config.optional)
            .map(|config| (config.id, object.id.clone()))
    });
    reads.collect()
}

pub struct Keep {
    pub reason: String,
    pub afterwards: InventoryAction,
}

/// What the inventory makes of a member that was to go.
#[derive(Clone, Copy, PartialEq)]
pub enum InventoryAction {
    Forgotten,
    /// It is considered again only when data is to be deleted.
    Spared,
    /// It is considered again at every run.
    Member,
}

/// Gives the reason to keep an object, if it has one.
type PruneFilter = fn(&Value, &PruneOptions) -> Option<String>;

const GUARDS: [(PruneFilter, InventoryAction); 5] = [
    (not_provably_ours, InventoryAction::Forgotten),
    (marked_to_keep, InventoryAction::Spared),
    (still_read, InventoryAction::Member),
    (still_needed, InventoryAction::Spared),
    (holds_other_data, InventoryAction::Spared),
];

pub fn keep(live: &Value, terms: &PruneOptions) -> Option<Keep> {
    GUARDS
        .iter()
        .find_map(|(guard, afterwards)| Some(Keep { reason: guard(live, terms)?, afterwards: *afterwards }))
}

fn still_read(live: &Value, terms: &PruneOptions) -> Option<String> {
    terms
        .required
        .get(&ObjectId::of(live))
        .map(|reader| format!("the pods of {} cannot start without it", reader.short()))
}

fn not_provably_ours(live: &Value, terms: &PruneOptions) -> Option<String> {
    (!terms.owner_label.is_on(live) || ownership::our_fields(live).is_none())
        .then(|| "it is not in this set any more".into())
}

fn marked_to_keep(live: &Value, _: &PruneOptions) -> Option<String> {
    keep_marker(live).map(|marker| format!("it is marked {marker}"))
}

pub(crate) fn keep_marker(live: &Value) -> Option<String> {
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
    Some(format!("{key}: {value}"))
}

fn still_needed(live: &Value, terms: &PruneOptions) -> Option<String> {
    let needs = |id: &&ObjectId| match GroupKind::of(live).pair() {
        kinds::NAMESPACE => id.namespace == live.name(),
        kinds::CRD => id.kind == kinds::defined_by(live),
        _ => false,
    };
    terms.staying.iter().filter(needs).min().map(|id| format!("{id} would go with it"))
}

fn holds_other_data(live: &Value, terms: &PruneOptions) -> Option<String> {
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
