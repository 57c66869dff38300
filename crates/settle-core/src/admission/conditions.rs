//! Match conditions, as far as a manifest decides them.

use serde_json::json;

use super::Request;
use crate::verdict::Expression;

/// What is known of a request before it is made. Defaults and other webhooks can change the rest.
const KNOWN: [&str; 6] = [
    "request.namespace",
    "request.resource.group",
    "request.resource.resource",
    "object.metadata.namespace",
    "object.metadata.name",
    "object.metadata.annotations",
];

/// False only if the condition is sure to exclude this request.
pub(super) fn may_hold(condition: &str, request: &Request<'_>) -> bool {
    let known = &KNOWN[..if request.is_derived { 4 } else { KNOWN.len() }];
    let is_known = |(at, _): (usize, &str)| {
        known.iter().any(|path| {
            condition[at..].strip_prefix(path).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        })
    };
    if request.namespace.is_empty()
        || !condition.match_indices("object").chain(condition.match_indices("request")).all(is_known)
    {
        return true;
    }
    let mut metadata = request
        .object
        .map(|object| object["metadata"].clone())
        .filter(|metadata| metadata.is_object())
        .unwrap_or_default();
    metadata["namespace"] = request.namespace.into();
    let facts = json!({
        "metadata": metadata,
        "request": {"namespace": request.namespace, "resource": {"group": request.group, "resource": request.plural}},
    });
    // Any other variable, such as `oldObject` or `authorizer`, fails to compile.
    Expression::compile(&condition.replace("request.", "self.request."))
        .and_then(|expression| expression.holds(&facts))
        != Ok(false)
}
