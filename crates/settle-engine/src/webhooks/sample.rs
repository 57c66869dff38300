//! Chooses the object that a probe sends through a webhook.

use serde_json::Value;
use settle_core::{
    GroupKind, Json, Object,
    admission::probe::{self, Sample},
};
use settle_kube::{Discovery, Lookup, Resource};

/// Returns an object to probe the webhook with and the resource to send it to, or `None` if the cluster serves no kind
/// that the webhook's rules name. `examples` are objects of the input that may be copied. If the webhook intercepts no
/// creation, the object is only of a kind that it intercepts in some other way.
pub(super) fn sample(
    discovery: &Discovery,
    webhook: &Value,
    examples: &[Object],
) -> Option<(Resource, Sample)> {
    let describe = |resource: &Resource| {
        (resource.api_version(), resource.kind.kind.clone(), resource.plural.clone(), resource.namespaced)
    };
    let served: Vec<probe::Served> = discovery.resources().iter().map(describe).collect();
    let mut sample = probe::sample(webhook, &served, examples)?;
    let labels = &webhook["objectSelector"]["matchLabels"];
    if labels.is_object() {
        sample.object["metadata"]["labels"] = labels.clone();
    }
    let version = sample.object["apiVersion"].text().rsplit('/').next();
    match discovery.find(&GroupKind::of(&sample.object), version) {
        Lookup::Served(resource) => Some((resource.clone(), sample)),
        Lookup::Unavailable | Lookup::Missing => None,
    }
}
