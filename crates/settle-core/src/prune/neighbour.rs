//! The little that the guard remembers of each live object around those that it decides about.

use serde_json::Value;

use super::{
    contents::Contents,
    markers,
    options::PruneOptions,
    references::{self, Reference},
    rights::Grant,
};
use crate::{
    GroupKind, Json, ObjectId,
    change::sharing,
    keep,
    kinds::{self, RBAC},
    pod_spec,
};

/// A live object that might go with a deleted one, or might need it.
#[derive(Debug, Clone)]
pub struct Neighbour {
    pub(super) id: ObjectId,
    pub(super) uid: String,
    /// The UIDs in its owner references.
    pub(super) owners: Vec<String>,
    pub(super) contents: Option<Contents>,
    pub(super) is_terminating: bool,
    /// Why it must not go along with another object, in words that follow "it".
    pub(super) protection: Option<String>,
    /// A person made it with kubectl and gave it no owner.
    pub(super) is_made_by_hand: bool,
    /// It is a claim, a volume, a Namespace or a CRD, whose data is not meant to go with its owner.
    pub(super) holds_data: bool,
    /// The object to name as the one that needs `needs`. For a pod, that is its workload.
    pub(super) referrer: ObjectId,
    pub(super) needs: Vec<Reference>,
    pub(super) grant: Option<Grant>,
    /// The run logs in with it.
    pub(super) is_credential: bool,
}

/// Returns true if [`Neighbour::of`] needs whole objects of this kind. For any other, their metadata is enough.
pub fn needs_whole_objects(kind: &GroupKind, options: &PruneOptions) -> bool {
    let has_no_references = matches!(kind.pair(), kinds::CONFIG_MAP | kinds::SECRET | kinds::CRD);
    is_workload(kind)
        || is_binding(kind)
        || kind.pair() == kinds::CLAIM
        || (options.wanted.has_undescribed(kind) && !has_no_references)
}

impl Neighbour {
    /// Sums up a live object.
    pub fn of(live: &Value, options: &PruneOptions) -> Self {
        let id = ObjectId::of(live);
        let is_referrer = is_workload(&id.kind) || is_binding(&id.kind) || options.wanted.contains(&id);
        Self::new(live, options, is_referrer)
    }

    /// Sums up a member that may be deleted. If it is kept, so is whatever it refers to.
    pub(super) fn of_candidate(live: &Value, options: &PruneOptions) -> Self {
        Self::new(live, options, true)
    }

    fn new(live: &Value, options: &PruneOptions, is_referrer: bool) -> Self {
        let id = ObjectId::of(live);
        let owners = live["metadata"]["ownerReferences"].items();
        let workload = if id.kind.pair() == kinds::POD { pod_spec::workload_of(live) } else { None };
        let referrer = workload.unwrap_or_else(|| id.clone());
        let has_needs = is_referrer && !options.wanted.is_described(&referrer) && !has_finished(live);
        // A claim of a pod is scratch space, and a StatefulSet owns its claims only if its manifest says so.
        let is_meant_to_go = owners
            .iter()
            .any(|owner| matches!(GroupKind::of(owner).pair(), kinds::POD | kinds::STATEFUL_SET));
        let is_ours = options.owner_label.is_on(live) || options.temporary.contains(&id);
        let mut all_needs = storage_held_by(live, &id);
        if has_needs {
            all_needs.extend(needs(live, &id.kind));
        }
        Self {
            uid: live.uid().into(),
            owners: owners.iter().map(|owner| owner["uid"].text().into()).collect(),
            contents: Contents::of(live),
            is_terminating: live.is_terminating(),
            protection: protection(live, &id, options),
            is_made_by_hand: !is_ours && owners.is_empty() && sharing::was_made_with_kubectl(live),
            holds_data: markers::data_in(live).is_some() && !is_meant_to_go,
            needs: all_needs,
            grant: options.user.as_ref().and_then(|user| user.grant_from(live)),
            is_credential: options.user.as_ref().is_some_and(|user| user.logs_in_with(live)),
            referrer,
            id,
        }
    }
}

fn protection(live: &Value, id: &ObjectId, options: &PruneOptions) -> Option<String> {
    // Controllers copy labels and annotations onto what they make, where they say nothing about that object itself.
    let is_derived = live.controller().is_some()
        && matches!(
            id.kind.pair(),
            kinds::POD
                | kinds::REPLICA_SET
                | kinds::JOB
                | kinds::ENDPOINT_SLICE
                | ("apps", "ControllerRevision")
        );
    if is_derived || id.kind.pair() == ("", "Endpoints") || options.temporary.contains(id) {
        return None;
    }
    let marker = keep::marker(live).map(|marker| format!("is marked {marker}"));
    marker.or_else(|| Some(format!("belongs to {}", markers::other_owner(live, options)?)))
}

fn needs(live: &Value, kind: &GroupKind) -> Vec<Reference> {
    let mut live = live.clone();
    // A binding does no harm without its subjects, and a pod that exists has no more use for its class.
    if is_binding(kind) {
        live["subjects"].take();
    } else if kind.pair() == kinds::POD && live["spec"].is_object() {
        live["spec"]["priorityClassName"].take();
    }
    references::of(&live)
}

/// Returns the storage whose deletion Kubernetes would hold up for as long as `live` exists, whatever any manifest says.
fn storage_held_by(live: &Value, id: &ObjectId) -> Vec<Reference> {
    let to =
        |kind: &str, namespace: &str, name: &str| Reference::to(&ObjectId::new("", kind, namespace, name));
    match id.kind.pair() {
        kinds::CLAIM => vec![to("PersistentVolume", "", live["spec"]["volumeName"].text())],
        kinds::POD if has_finished(live) && !live.is_terminating() => {
            pod_spec::claims(live).map(|name| to("PersistentVolumeClaim", &id.namespace, &name)).collect()
        }
        _ => Vec::new(),
    }
}

fn has_finished(live: &Value) -> bool {
    match GroupKind::of(live).pair() {
        kinds::POD => matches!(live["status"]["phase"].text(), "Succeeded" | "Failed"),
        kinds::JOB => ["Complete", "Failed"].iter().any(|end| live.true_condition(end).is_some()),
        _ => false,
    }
}

fn is_workload(kind: &GroupKind) -> bool {
    matches!(
        kind.pair(),
        kinds::POD
            | kinds::DEPLOYMENT
            | kinds::STATEFUL_SET
            | kinds::DAEMON_SET
            | kinds::JOB
            | ("batch", "CronJob")
    )
}

fn is_binding(kind: &GroupKind) -> bool {
    matches!(kind.pair(), (RBAC, "RoleBinding" | "ClusterRoleBinding"))
}
