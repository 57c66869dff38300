//! Builds and follows JSON pointers (RFC 6901), which name a field as in `/spec/containers/0/image`.

use std::borrow::Cow;

use serde_json::Value;

use crate::Json;

/// Returns the keys and list indices of a pointer, unescaped.
pub(crate) fn segments(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(unescape)
}

/// Escapes a key for use in a pointer.
pub(crate) fn escape(key: &str) -> Cow<'_, str> {
    if key.contains(['~', '/']) { key.replace('~', "~0").replace('/', "~1").into() } else { key.into() }
}

pub(crate) fn unescape(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

/// Returns the pointer to the field `key` of the value at `parent`.
pub(crate) fn child(parent: &str, key: &str) -> String {
    format!("{parent}/{}", escape(key))
}

/// Returns a pointer, followed by the pointers to each value that encloses its field.
pub(crate) fn with_ancestors(pointer: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(pointer), |pointer| Some(pointer.rsplit_once('/')?.0))
}

/// Returns the list item whose index a segment gives, or null if there is none.
pub(crate) fn item_at<'a>(items: &'a [Value], segment: &str) -> &'a Value {
    segment.parse().ok().and_then(|index: usize| items.get(index)).unwrap_or(&Value::Null)
}

/// Returns the value that `live` has for the field of `body` at `pointer`. List items that have a name are
/// matched by it, since their order may differ.
pub(crate) fn live_value<'a>(pointer: &str, mut body: &Value, mut live: &'a Value) -> Option<&'a Value> {
    for segment in segments(pointer) {
        if let Value::Array(items) = body
            && let Ok(index) = segment.parse::<usize>()
        {
            body = items.get(index)?;
            live = match &body["name"] {
                name @ Value::String(_) => live.items().iter().find(|item| item["name"] == *name)?,
                _ => live.get(index)?,
            };
        } else {
            body = &body[&segment];
            live = live.get(&segment)?;
        }
    }
    Some(live)
}

/// Formats a JSON pointer as people write a path, such as `spec.containers[0].image`.
pub(crate) fn path(at: &str) -> String {
    let format = |segment: String| {
        if segment.parse::<usize>().is_ok() { format!("[{segment}]") } else { format!(".{segment}") }
    };
    segments(at).map(format).collect::<String>().trim_start_matches('.').into()
}
