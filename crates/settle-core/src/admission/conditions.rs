//! Evaluates a webhook's `matchConditions` ahead of time, as far as a manifest decides them.

use serde_json::{Value, json};

use crate::verdict::Expression;

/// The fields that are known of any request before it is made. Defaults and other webhooks can change the rest.
const ALWAYS_KNOWN: [&str; 4] =
    ["request.namespace", "request.resource.group", "request.resource.resource", "object.metadata.namespace"];
/// The fields that are known too if the object comes from a manifest, and not from a controller.
const KNOWN_FROM_MANIFEST: [&str; 2] = ["object.metadata.name", "object.metadata.annotations"];

/// Returns true if every use of `object` and `request` in the condition reads a field that is known in
/// advance. `is_derived` says that a controller makes the request.
pub(super) fn reads_only_known_fields(condition: &str, is_derived: bool) -> bool {
    let is_known_at = |at: usize| {
        let starts_here = |path: &&str| {
            condition[at..].strip_prefix(path).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        ALWAYS_KNOWN.iter().any(starts_here) || (!is_derived && KNOWN_FROM_MANIFEST.iter().any(starts_here))
    };
    condition.match_indices("object").chain(condition.match_indices("request")).all(|(at, _)| is_known_at(at))
}

/// Returns true if the condition evaluates to false for an object with this `metadata` in this `request`. One
/// that uses any other variable, such as `oldObject` or `authorizer`, does not compile and so is not false.
pub(super) fn is_false(condition: &str, metadata: Value, request: Value) -> bool {
    // An expression has no variable `request`, so it is passed as a field of the object.
    let object = json!({"metadata": metadata, "request": request});
    let Ok(expression) = Expression::compile(&condition.replace("request.", "self.request.")) else {
        return false;
    };
    expression.holds(&object) == Ok(false)
}
