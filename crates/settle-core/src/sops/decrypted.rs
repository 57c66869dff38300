//! The values that have been decrypted for an addon, and the keys that guard them.

use std::{collections::BTreeSet, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ciphertext::is_encrypted_value, keys};
use crate::{Json, yaml};

/// A shorter value counts only where it is a whole field, since it occurs within others by chance.
const MIN_LENGTH_WITHIN_TEXT: usize = 4;
/// The fields that identify an object. They are shown whether or not they were encrypted.
pub(super) const IDENTITY: [&str; 5] =
    ["/apiVersion", "/kind", "/type", "/metadata/name", "/metadata/namespace"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Decrypted {
    /// Every text and number. Booleans are left out, since hiding every `true` would hide nothing.
    pub values: BTreeSet<String>,
    /// For each set of keys that a file was encrypted for, a rule with which `sops` encrypts for the same.
    #[serde(skip)]
    pub creation_rules: Vec<Value>,
}

impl fmt::Debug for Decrypted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decrypted").finish_non_exhaustive()
    }
}

impl Decrypted {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.creation_rules.is_empty()
    }

    pub fn extend(&mut self, other: &Self) {
        self.values.extend(other.values.iter().cloned());
        other.creation_rules.iter().for_each(|rule| self.add_rule(rule.clone()));
    }

    /// Replaces each ciphertext in `document` with its value in `plain`, which is what `sops` has made of that document.
    /// The other fields stay as they are, so variables are filled in there and never within a password.
    pub fn fill_in(&mut self, document: &mut Value, plain: &Value) {
        let metadata = document.as_object_mut().and_then(|fields| fields.remove("sops"));
        self.add_rule(keys::creation_rule(&metadata.unwrap_or_default()));
        if plain["apiVersion"].is_string() && plain["kind"].is_string() {
            for pointer in IDENTITY {
                if let (Some(field), Some(plain)) = (document.pointer_mut(pointer), plain.pointer(pointer)) {
                    Self::default().replace(field, plain);
                }
            }
        }
        self.replace(document, plain);
    }

    fn replace(&mut self, value: &mut Value, plain: &Value) {
        match value {
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(key, field)| self.replace(field, &plain[key]))
            }
            Value::Array(items) => {
                // SOPS stores a comment within a list as an item.
                items.retain(|item| !(is_encrypted_value(item) && item.text().ends_with(",type:comment]")));
                items.iter_mut().zip(plain.items()).for_each(|(item, plain)| self.replace(item, plain));
            }
            // Ciphertext that `sops` has no value for stays, and is then refused.
            _ if is_encrypted_value(value) && !plain.is_null() => {
                self.values.extend(as_text(plain).filter(|text| !text.trim().is_empty()));
                value.clone_from(plain);
            }
            _ => {}
        }
    }

    /// Adds what the values turn into when a chart's template prints them without quotes.
    pub fn add_printed_forms(&mut self) {
        let forms: Vec<String> = self.values.iter().flat_map(|value| printed_forms(value)).collect();
        self.values.extend(forms.into_iter().filter(|form| form.len() >= MIN_LENGTH_WITHIN_TEXT));
    }

    fn add_rule(&mut self, rule: Value) {
        if !self.creation_rules.contains(&rule) {
            self.creation_rules.push(rule);
        }
    }

    /// Returns true if a text or a number is one of the values or has one in it, as it is or in base64.
    pub(super) fn is_in(&self, field: &Value) -> bool {
        let Some(text) = as_text(field) else { return false };
        let decoded = BASE64_STANDARD.decode(&text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let holds = |text: &str, value: &str| {
            // A chart may indent the lines of a value.
            let mut lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_LENGTH_WITHIN_TEXT);
            text == value || lines.any(|line| text.contains(line))
        };
        self.values
            .iter()
            .any(|value| holds(&text, value) || decoded.as_ref().is_ok_and(|text| holds(text, value)))
    }
}

/// Helm prints a large number with an exponent. Text is read as YAML once it is printed, which may drop a part of it as a
/// comment, split it into a list, or take it for an alias.
fn printed_forms(value: &str) -> Vec<String> {
    if let Ok(number) = value.parse::<f64>() {
        let scientific = format!("{number:e}");
        let parts = scientific.split_once('e').filter(|_| number.abs() >= 1e6);
        return parts.map(|(digits, exponent)| format!("{digits}e+{exponent:0>2}")).into_iter().collect();
    }
    if value.contains('\n') {
        return Vec::new();
    }
    let documents = yaml::parse("", value.as_bytes(), 0).unwrap_or_default();
    let mut parts: Vec<&Value> = documents.iter().map(|document| &document.value).collect();
    let mut forms = vec![value.trim_start_matches(['*', '&', '!']).to_owned()];
    while let Some(part) = parts.pop() {
        forms.extend(as_text(part));
        parts.extend(part.items().iter().chain(part.fields().map(|(_, field)| field)));
    }
    forms
}

pub(super) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
