//! Finds the errors and explanations that a status gives as free text.

use serde_json::Value;

use super::words::{self, Meaning};
use crate::Json;

/// Returns true for the name of a field that holds an error, such as `error`, `validationErrors` or
/// `failureMessage`, but not `lastErrorTime`.
pub(super) fn is_error_field(name: &[String]) -> bool {
    let is_trouble = |word: &str| words::has("err error errors failure failures", word);
    match name {
        [.., trouble, last]
            if words::has("message messages reason msg description details summary", last) =>
        {
            is_trouble(trouble)
        }
        [.., last] => is_trouble(last),
        [] => false,
    }
}

/// Returns the text of a field that is a string, a mapping with a `message`, or a list that starts with either.
/// A placeholder such as `none` is no text.
pub(super) fn text_of(value: &Value) -> Option<&str> {
    let first = value.items().first().unwrap_or(value);
    let is_placeholder = |text: &str| {
        ["", "none", "nil", "<nil>", "null", "n/a", "false", "0", "no error", "no errors"]
            .iter()
            .any(|placeholder| text.eq_ignore_ascii_case(placeholder))
    };
    first.as_str().or(first["message"].as_str()).filter(|text| !is_placeholder(text))
}

/// Appends to a finding the `message`, `reason` or `error` that stands beside its field, if there is one.
pub(super) fn with_message(holder: &Value, finding: String) -> String {
    match ["message", "reason", "error"].into_iter().find_map(|key| text_of(&holder[key])) {
        Some(message) => format!("{finding}: {message}"),
        None => finding,
    }
}

/// Returns a status's `reason` or `message` if it suggests trouble or work under way. This is the last resort for a
/// status that says nothing else. As on a Pod, a `reason` is usually given only when something is wrong.
pub(super) fn unexplained_trouble(status: &Value) -> Option<&str> {
    let is_good = |text: &str| matches!(words::meaning(text), Some(Meaning::Good | Meaning::Step));
    let is_bad = |text: &str| words::meaning(text) == Some(Meaning::Bad) || words::is_work(text);
    let reason = text_of(&status["reason"]).filter(|reason| !is_good(reason));
    reason.or(text_of(&status["message"]).filter(|message| is_bad(message)))
}
