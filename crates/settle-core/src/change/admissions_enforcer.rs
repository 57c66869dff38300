//! Recognizes what AKS adds to the namespace selector of every webhook, to keep webhooks out of its own namespaces.
//!
//! A selector is atomic, so AKS owns all of it from then on. Writing ours again would only make AKS add to it again.

use serde_json::Value;

use crate::{GroupKind, Json, admission, ownership, pointer};

/// The field manager under which AKS makes its additions.
pub(super) const MANAGER: &str = "admissionsenforcer";
/// The labels by which it excludes namespaces.
const EXCLUDED_LABELS: [&str; 2] = ["control-plane", "kubernetes.azure.com/managedby"];

/// Returns pointers to the namespace selectors of `body` that `live` has unchanged, apart from AKS's additions.
pub(super) fn extended_selectors(body: &Value, live: &Value) -> Vec<String> {
    if !admission::is_configuration(&GroupKind::of(body)) {
        return Vec::new();
    }
    let is_extended = |at: &String| {
        let selectors = body.pointer(at).zip(pointer::live_value(at, body, live));
        selectors.is_some_and(|(ours, now)| adds_only_exclusions(ours, now))
            && ownership::atomic_owner(at, body, live) == Some(MANAGER)
    };
    let indices = 0..body["webhooks"].items().len();
    indices.map(|index| format!("/webhooks/{index}/namespaceSelector")).filter(is_extended).collect()
}

/// Returns true if the selector `now` has all that `ours` has, and otherwise only AKS's exclusions.
fn adds_only_exclusions(ours: &Value, now: &Value) -> bool {
    let is_among = |expression: &Value, selector: &Value| {
        selector["matchExpressions"].items().iter().any(|other| {
            other["key"] == expression["key"]
                && other["operator"] == expression["operator"]
                && other["values"].items() == expression["values"].items()
        })
    };
    let is_exclusion = |expression: &Value| {
        EXCLUDED_LABELS.contains(&expression["key"].text())
            && ["NotIn", "DoesNotExist"].contains(&expression["operator"].text())
    };
    ours["matchLabels"].fields().eq(now["matchLabels"].fields())
        && ours["matchExpressions"].items().iter().all(|expression| is_among(expression, now))
        && now["matchExpressions"].items().iter().all(|other| is_among(other, ours) || is_exclusion(other))
}
