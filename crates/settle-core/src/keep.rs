//! Recognises the markers that forbid deleting an object, whether to prune it or to make it anew.

use serde_json::Value;

use crate::Json;

/// Returns the annotation or label, as `key: value`, by which Helm, kapp, Flux, cli-utils or Argo CD would be
/// told to keep this object.
pub(crate) fn marker(live: &Value) -> Option<String> {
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
