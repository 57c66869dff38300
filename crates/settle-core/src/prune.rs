//! Decides which members of a set may be deleted, and in what order.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{GroupKind, Json, Object, ObjectId, kinds, owner_label::OwnerLabel, ownership, pod_spec};

/// The annotation that, set to `"true"`, lets one object be pruned although data goes with it.
/// `--delete-data` does the same for all.
pub const DISPOSABLE: &str = "kubesettle.dev/delete-data";

/// What the prune filters need to know about the run.
#[derive(Clone)]
pub struct PruneOptions {
    pub owner_label: OwnerLabel,
    /// Whether Namespaces, CRDs, claims and volumes may be deleted too.
    pub delete_data: bool,
    /// The objects that are meant to stay in the cluster: the input, the inventory, and those that a filter
    /// has kept.
    pub staying: HashSet<ObjectId>,
    /// The ConfigMaps and Secrets that staying workloads need, as [`required_config`] returns them.
    pub required: HashMap<ObjectId, ObjectId>,
}

/// Returns the ConfigMaps and Secrets that the pods of these objects cannot start without, each mapped to one
/// object that reads it. Jobs do not count.
pub fn required_config(objects: &[Object]) -> HashMap<ObjectId, ObjectId> {
    let mut required = HashMap::new();
    for object in objects.iter().filter(|object| object.id.kind.pair() != kinds::JOB) {
        let Some(template) = pod_spec::template(&object.body) else { continue };
        for config in pod_spec::config_refs(&template["spec"], &object.id.namespace) {
            if !config.optional {
                required.insert(config.id, object.id.clone());
            }
        }
    }
    required
}

/// The decision not to delete an object that has left the input.
pub struct Keep {
    pub reason: String,
    pub inventory_action: InventoryAction,
}

/// What happens to the inventory's entry for an object that a prune has kept.
#[derive(Clone, Copy, PartialEq)]
pub enum InventoryAction {
    /// The entry is removed, since the object is no longer ours.
    Remove,
    /// The entry is marked as spared. The object is considered again only when data is to be deleted.
    MarkSpared,
    /// The entry stays as it is, so every run considers the object again.
    Leave,
}

/// A check that returns the reason to keep a live object, or `None` if it has no objection to deleting it.
type PruneFilter = fn(&Value, &PruneOptions) -> Option<String>;

/// The filters in the order in which they are asked, each with what it means for the inventory if it keeps an
/// object.
const FILTERS: [(PruneFilter, InventoryAction); 5] = [
    (not_provably_ours, InventoryAction::Remove),
    (annotated_to_keep, InventoryAction::MarkSpared),
    (read_by_staying_pods, InventoryAction::Leave),
    (contains_staying_object, InventoryAction::MarkSpared),
    (holds_other_data, InventoryAction::MarkSpared),
];

/// Returns why `live` must be kept, according to the first filter that objects, or `None` if it may be deleted.
pub fn keep(live: &Value, options: &PruneOptions) -> Option<Keep> {
    FILTERS.iter().find_map(|&(filter, inventory_action)| {
        filter(live, options).map(|reason| Keep { reason, inventory_action })
    })
}

/// Keeps a ConfigMap or Secret that the pods of a staying workload cannot start without.
fn read_by_staying_pods(live: &Value, options: &PruneOptions) -> Option<String> {
    options
        .required
        .get(&ObjectId::of(live))
        .map(|reader| format!("the pods of {} cannot start without it", reader.short()))
}

/// Keeps an object that has lost the set's label, or on which Settle has no `managedFields` entry.
fn not_provably_ours(live: &Value, options: &PruneOptions) -> Option<String> {
    (!options.owner_label.is_on(live) || ownership::our_fields(live).is_none())
        .then(|| "it is not in this set any more".into())
}

/// Keeps an object that is annotated or labelled as not to be pruned.
fn annotated_to_keep(live: &Value, _: &PruneOptions) -> Option<String> {
    keep_marker(live).map(|marker| format!("it is marked {marker}"))
}

/// Returns the annotation or label, as `key: value`, by which Helm, kapp, Flux, cli-utils or Argo CD would be
/// told to keep this object.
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

/// Keeps a Namespace or CRD whose deletion would also delete an object that is meant to stay.
fn contains_staying_object(live: &Value, options: &PruneOptions) -> Option<String> {
    let needs = |id: &&ObjectId| match GroupKind::of(live).pair() {
        kinds::NAMESPACE => id.namespace == live.name(),
        kinds::CRD => id.kind == kinds::defined_by(live),
        _ => false,
    };
    options.staying.iter().filter(needs).min().map(|id| format!("{id} would go with it"))
}

/// Keeps a Namespace, CRD, claim or volume, unless the user has agreed to lose its data.
fn holds_other_data(live: &Value, options: &PruneOptions) -> Option<String> {
    let contents = match GroupKind::of(live).pair() {
        _ if options.delete_data || live.annotation(DISPOSABLE) == Some("true") => return None,
        kinds::NAMESPACE => "everything in it",
        kinds::CRD => "every resource of its kind",
        kinds::CLAIM | ("", "PersistentVolume") => "its data",
        _ => return None,
    };
    Some(format!("{contents} would go with it; --delete-data deletes it"))
}

/// The stages of a prune, first to last. Each object is deleted while whatever serves or finalizes it is
/// still there.
enum DeletionStage {
    /// Custom resources and objects with a finalizer, whose controllers must still be running.
    NeedsController,
    Crd,
    /// Webhook configurations, admission policies and APIServices, which break requests once their backends
    /// are gone.
    ApiExtension,
    Workload,
    /// Everything else, including the config, RBAC and storage that workloads use.
    Other,
    Namespace,
}

/// Returns an object's place in the order of deletion. Lower ranks are deleted first.
pub fn rank(live: &Value) -> u8 {
    let kind = GroupKind::of(live);
    let has_finalizer =
        live["metadata"]["finalizers"].texts().any(|finalizer| !finalizer.starts_with("kubernetes.io/"));
    let stage = match kind.pair() {
        kinds::NAMESPACE => DeletionStage::Namespace,
        kinds::CRD => DeletionStage::Crd,
        _ if !kinds::is_built_in(&kind) => DeletionStage::NeedsController,
        (kinds::ADMISSION, _) | kinds::API_SERVICE => DeletionStage::ApiExtension,
        kinds::CLAIM | ("", "PersistentVolume") => DeletionStage::Other,
        _ if has_finalizer => DeletionStage::NeedsController,
        ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => DeletionStage::Workload,
        _ => DeletionStage::Other,
    };
    stage as u8
}
