//! The annotation that lists the fields of an object which hold decrypted values.

use serde_json::{Value, json};

use super::decrypted::{Decrypted, IDENTITY, as_text};
use crate::{Json, pointer};

pub const DECRYPTED_ANNOTATION: &str = "kubesettle.dev/decrypted";
/// The annotation is this prefix and a JSON list of pointers.
const PREFIX: &str = "v1:";
/// With more fields than this, the whole object is marked.
const MAX_FIELDS: usize = 200;
const WHOLE_OBJECT: &str = "";

/// Marks the fields of `body` that hold any of the `decrypted` values.
pub fn mark(body: &mut Value, decrypted: &Decrypted) {
    if decrypted.values.is_empty() || !body["metadata"].is_object() {
        return;
    }
    let holding = leaves(body).into_iter().filter(|(_, value)| decrypted.is_in(value));
    let mut pointers: Vec<String> = holding.map(|(pointer, _)| pointer).collect();
    if pointers.len() > MAX_FIELDS {
        pointers = vec![WHOLE_OBJECT.into()];
    }
    let annotations = &body["metadata"]["annotations"];
    if !pointers.is_empty() && (annotations.is_object() || annotations.is_null()) {
        body["metadata"]["annotations"][DECRYPTED_ANNOTATION] = format!("{PREFIX}{}", json!(pointers)).into();
    }
}

/// Returns the text of each field that is marked.
pub fn values(body: &Value) -> Vec<String> {
    marked(body).iter().filter_map(|pointer| as_text(body.pointer(pointer)?)).collect()
}

/// Returns the pointer to each field of `body` that must not be shown, by the marks on these states of its object. An item of
/// a list may have moved since it was marked, so the same field of every item counts.
pub fn fields_to_hide<'a>(body: &Value, states: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let without_positions = |pointer: &str| -> Vec<String> {
        pointer::segments(pointer).filter(|segment| segment.parse::<usize>().is_err()).collect()
    };
    let marks: Vec<Vec<String>> =
        states.into_iter().flat_map(marked).map(|pointer| without_positions(&pointer)).collect();
    if marks.is_empty() {
        return Vec::new();
    }
    let is_marked = |pointer: &String| marks.iter().any(|mark| without_positions(pointer).starts_with(mark));
    leaves(body).into_iter().map(|(pointer, _)| pointer).filter(is_marked).collect()
}

/// Puts a mapping in place of each marked value. An API server refuses that, whereas it would take stars for the password.
/// Returns true if there was any.
pub fn withhold(body: &mut Value) -> bool {
    let mut pointers = marked(body);
    if pointers == [WHOLE_OBJECT] {
        pointers = fields_to_hide(body, [&*body]);
    }
    for pointer in &pointers {
        if let Some(field) = body.pointer_mut(pointer) {
            *field = json!({"withheld": "encrypted with SOPS"});
        }
    }
    !pointers.is_empty()
}

/// Returns the pointers in the mark. One that cannot be read covers the whole object.
fn marked(body: &Value) -> Vec<String> {
    let Some(mark) = body.annotation(DECRYPTED_ANNOTATION) else { return Vec::new() };
    let pointers = mark.strip_prefix(PREFIX).and_then(|list| serde_json::from_str(list).ok());
    pointers.unwrap_or_else(|| vec![WHOLE_OBJECT.into()])
}

/// Returns each text, number and boolean with its pointer, apart from the object's identity and the mark itself.
fn leaves(body: &Value) -> Vec<(String, &Value)> {
    let own = pointer::child("/metadata/annotations", DECRYPTED_ANNOTATION);
    let mut leaves = Vec::new();
    let mut queue = vec![(String::new(), body)];
    while let Some((at, value)) = queue.pop() {
        match value {
            Value::Array(items) => {
                queue.extend(items.iter().enumerate().map(|(index, item)| (format!("{at}/{index}"), item)))
            }
            Value::Object(fields) => {
                queue.extend(fields.iter().map(|(key, field)| (pointer::child(&at, key), field)))
            }
            _ if IDENTITY.contains(&at.as_str()) || at == own => {}
            _ => leaves.push((at, value)),
        }
    }
    leaves.reverse();
    leaves
}
