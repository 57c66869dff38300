//! Finds the fields in which two renders of a chart differ, and reads them as text.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    Json, kinds,
    pointer::{self, live_value},
};

/// One field of a rendered object. It can be looked up in the same object of any other render, or in the cluster.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub(super) body: &'a Value,
    pub(super) pointer: &'a str,
}

impl Field<'_> {
    /// Returns the field's text in `other`, without any base64.
    pub(super) fn text_in(self, other: &Value) -> Option<String> {
        let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
        match self.secret_key() {
            Some(key) => match other["stringData"][&key].as_str() {
                Some(text) => Some(text.into()),
                None => decode(&other["data"][&key]),
            },
            None if self.is_encoded() => decode(self.value_in(other)?),
            None => self.value_in(other)?.as_str().map(Into::into),
        }
    }

    pub(super) fn value_in(self, other: &Value) -> Option<&Value> {
        live_value(self.pointer, self.body, other)
    }

    /// Returns the value with which the field has this text.
    pub(super) fn encode(self, text: String) -> Value {
        Value::String(if self.is_encoded() { BASE64_STANDARD.encode(text) } else { text })
    }

    fn is_encoded(self) -> bool {
        (kinds::is_secret(self.body) && self.pointer.starts_with("/data/"))
            || self.pointer.ends_with("/caBundle")
    }

    fn secret_key(self) -> Option<String> {
        let key = self.pointer.strip_prefix("/data/").or(self.pointer.strip_prefix("/stringData/"))?;
        kinds::is_secret(self.body).then(|| pointer::unescape(key))
    }
}

/// Returns a pointer to each value that differs. A list or a mapping whose shape differs counts as one value, except near
/// the top of the object.
pub(super) fn differences(one: &Value, other: &Value) -> Vec<String> {
    let mut found = Vec::new();
    collect_differences(one, other, String::new(), &mut found);
    found
}

fn collect_differences(one: &Value, other: &Value, at: String, found: &mut Vec<String>) {
    let is_near_top = at.len() <= "/metadata".len();
    match (one, other) {
        _ if one == other => {}
        (Value::Object(fields), Value::Object(others)) if is_near_top || fields.keys().eq(others.keys()) => {
            for (key, value) in fields {
                collect_differences(value, &other[key], pointer::child(&at, key), found);
            }
        }
        (Value::Array(items), _) if items.len() == other.items().len() => {
            for (index, item) in items.iter().enumerate() {
                collect_differences(item, &other[index], format!("{at}/{index}"), found);
            }
        }
        _ => found.push(at),
    }
}
