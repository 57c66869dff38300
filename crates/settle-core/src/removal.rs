//! Which members of a set may be deleted, and in what order.

use serde_json::Value;

use crate::{GroupKind, Json, desired::Mark, kinds, ownership};

/// Gives the reason to keep an object, if it has one.
type Guard = fn(&Value, &Mark) -> Option<String>;

const GUARDS: [Guard; 3] = [not_provably_ours, marked_to_keep, holds_other_data];

pub fn reason_to_keep(live: &Value, mark: &Mark) -> Option<String> {
    GUARDS.iter().find_map(|guard| guard(live, mark))
}

fn not_provably_ours(live: &Value, mark: &Mark) -> Option<String> {
    (!mark.is_on(live) || ownership::our_fields(live).is_none())
        .then(|| "it is not in this set any more".into())
}

fn marked_to_keep(live: &Value, _: &Mark) -> Option<String> {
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

fn holds_other_data(live: &Value, _: &Mark) -> Option<String> {
    let contents = match GroupKind::of(live).pair() {
        kinds::NAMESPACE => "everything in it",
        kinds::CRD => "every resource of its kind",
        ("", "PersistentVolumeClaim" | "PersistentVolume") => "its data",
        _ => return None,
    };
    Some(format!("deleting it would delete {contents}"))
}

/// Lower ranks go first: nothing outlives what serves it, and operators see their resources out.
pub fn rank(kind: &GroupKind) -> u8 {
    match kind.pair() {
        _ if !kinds::is_built_in(kind) => 0,
        (kinds::ADMISSION, _) | kinds::API_SERVICE => 1,
        ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => 2,
        _ => 3,
    }
}
