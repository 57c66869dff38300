//! Reads webhook configurations: how a webhook is reached, how it fails, and which objects need not wait for it.

use serde_json::Value;

use crate::{GroupKind, Json, kinds};

/// The annotation that lists the webhooks or configurations that an object need not wait for, separated by
/// commas, or `*` for all.
pub const SKIP_ANNOTATION: &str = "kubesettle.dev/skip-webhook";

/// The annotation that marks a configuration which a run has applied, and has not proved to serve. Without it, a second run
/// would find nothing changed, send no probe, and pass where the first had failed. Only its presence matters.
pub const UNPROVED_ANNOTATION: &str = "kubesettle.dev/unproved";

/// The label in which the API server repeats every namespace's name, so that selectors can match it.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub const MUTATING: (&str, &str) = (kinds::ADMISSION, "MutatingWebhookConfiguration");

pub const VALIDATING: (&str, &str) = (kinds::ADMISSION, "ValidatingWebhookConfiguration");

/// Returns true for the two kinds of webhook configuration.
pub fn is_configuration(kind: &GroupKind) -> bool {
    [MUTATING, VALIDATING].contains(&kind.pair())
}

/// Returns true if a live configuration has the [`UNPROVED_ANNOTATION`].
pub fn is_unproved(configuration: &Value) -> bool {
    configuration.annotation(UNPROVED_ANNOTATION).is_some()
}

/// Returns true if the API server admits a request when it cannot call this webhook.
pub fn fails_open(webhook: &Value) -> bool {
    webhook["failurePolicy"] == "Ignore"
}

/// Returns the reference to the Service through which a webhook is called, or `None` if it has a URL.
pub fn service(webhook: &Value) -> Option<&Value> {
    webhook["clientConfig"].get("service").filter(|service| service.is_object())
}

/// Returns true if `object` is a webhook configuration or an APIService that makes the API server call a Service.
pub fn is_served_by_pods(object: &Value) -> bool {
    match GroupKind::of(object).pair() {
        MUTATING | VALIDATING => object["webhooks"].items().iter().any(|webhook| service(webhook).is_some()),
        kinds::API_SERVICE => object["spec"]["service"].is_object(),
        _ => false,
    }
}

/// Returns true if any of `names` is `*`, the webhook's name, or the name of its configuration.
pub fn is_named<'a>(
    mut names: impl Iterator<Item = &'a str>,
    configuration: &Value,
    webhook: &Value,
) -> bool {
    names.any(|name| name == "*" || name == configuration.name() || webhook["name"] == name)
}

/// Returns true if `object` never waits for this webhook. Either its annotation says so, or the webhook fails
/// open and the object is in kube-system, which the cluster needs more.
pub fn is_excused(object: &Value, configuration: &Value, webhook: &Value) -> bool {
    let names = object.annotation(SKIP_ANNOTATION).unwrap_or_default().split(',').map(str::trim);
    is_named(names, configuration, webhook) || (fails_open(webhook) && object.namespace() == "kube-system")
}
