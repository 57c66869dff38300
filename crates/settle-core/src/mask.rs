//! Hides the values of Secrets in text, because servers quote what they refuse and programs log their settings.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Json, kinds, sops::marks};

/// The text that is shown in place of a secret value.
pub const MASKED: &str = "***";
/// Values shorter than this are not masked. Replacing every "1" or "no" would garble the text, and so give
/// the value away.
pub const MIN_MASKED_LENGTH: usize = 4;

/// A set of secret values to hide.
#[derive(Default, Clone)]
pub struct Mask {
    /// The values, longest first, so that masking a short one never breaks up a longer one that contains it.
    secrets: BTreeSet<(Reverse<usize>, String)>,
}

impl Mask {
    /// Adds a Secret's values in each form that they may be printed in: base64, plain, quoted as Go does, and
    /// line by line.
    pub fn add(&mut self, secret: &Value) {
        for (_, value) in secret["data"].fields() {
            let decoded = BASE64_STANDARD.decode(value.text()).unwrap_or_default();
            self.add_spelling(value.text());
            self.add_plain(&String::from_utf8_lossy(&decoded));
        }
        for (_, value) in secret["stringData"].fields() {
            self.add_plain(value.text());
            if value.text().len() >= MIN_MASKED_LENGTH {
                self.add_spelling(&BASE64_STANDARD.encode(value.text()));
            }
        }
    }

    /// Adds a value that SOPS has decrypted, which may itself be base64.
    pub fn add_decrypted(&mut self, value: &str) {
        self.add(&json!({"stringData": {"": value}}));
        if let Some(decoded) =
            BASE64_STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok())
        {
            self.add_plain(&decoded);
        }
    }

    fn add_plain(&mut self, plain: &str) {
        self.add_spelling(plain);
        let quoted = Value::from(plain.trim()).to_string();
        self.add_spelling(&quoted[1..quoted.len() - 1]);
        for line in plain.lines() {
            self.add_spelling(line);
        }
    }

    fn add_spelling(&mut self, text: &str) {
        let text = text.trim();
        if text.len() >= MIN_MASKED_LENGTH {
            self.secrets.insert((Reverse(text.len()), text.to_owned()));
        }
    }

    /// Returns a mask for the values of those among `objects` that are Secrets, and for the decrypted values of all.
    pub fn of_secrets<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut mask = Self::default();
        for object in objects {
            if kinds::is_secret(object) {
                mask.add(object);
            }
            marks::values(object).iter().for_each(|value| mask.add_decrypted(value));
        }
        mask
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Adds the values that another mask hides.
    pub fn extend(&mut self, other: &Self) {
        self.secrets.extend(other.secrets.iter().cloned());
    }

    /// Returns the mask without its values of fewer than `length` bytes.
    pub fn without_shorter_than(mut self, length: usize) -> Self {
        self.secrets.retain(|(_, secret)| secret.len() >= length);
        self
    }

    /// Returns `text` with every secret value replaced.
    pub fn text(&self, text: &str) -> String {
        let present = self.secrets.iter().filter(|(_, secret)| text.contains(secret));
        present.fold(text.to_owned(), |text, (_, secret)| text.replace(secret, MASKED))
    }

    /// Masks every string inside `value`.
    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_however_it_is_spelt() {
        let mut mask = Mask::default();
        let encoded = BASE64_STANDARD.encode("a\"bc\nsecond\n");
        mask.add(&json!({"data": {"key": encoded, "flag": "bm8="}}));
        assert_eq!(
            mask.text(&format!(r#"{encoded}, "a\"bc\nsecond", second, no"#)),
            r#"***, "***", ***, no"#
        );
    }
}
