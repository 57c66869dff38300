//! Helpers for reading a status, which all the readiness rules share.

use serde_json::Value;

use crate::Json;

/// The reason for a pending verdict on an object whose status describes an earlier spec.
pub(crate) const UNOBSERVED: &str = "its controller has not seen the latest change yet";

/// Returns true if `holder`, which is the object's status or one of its conditions, was written for an
/// earlier spec.
///
/// Some controllers store `observedGeneration` as text, which is understood. Others store a hash there, which
/// is ignored.
pub(crate) fn is_stale(object: &Value, holder: &Value) -> bool {
    let observed = &holder["observedGeneration"];
    let observed = observed.as_i64().or_else(|| observed.text().parse().ok());
    observed.is_some_and(|observed| observed < object["metadata"]["generation"].int())
}

/// Returns true if the object is a Secret, whose values a verdict's reason must never quote.
pub(crate) fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret"
}

/// Describes a condition by its reason and message, or by its type and status if it has neither.
pub(crate) fn explain(condition: &Value) -> String {
    match (condition["reason"].text(), condition["message"].text().trim()) {
        ("", "") => match &condition["status"] {
            Value::Bool(flag) => format!("{} is {flag}", condition["type"].text()),
            status => format!("{} is {}", condition["type"].text(), status.text()),
        },
        (text, "") | ("", text) => text.to_owned(),
        (reason, message) => format!("{reason}: {message}"),
    }
}
