//! Takes the values of Secrets out of text. Servers quote what they refuse, and programs log their settings.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::Json;

pub const MASKED: &str = "***";
/// Masking every "1" or "no" would garble the text and give the value away.
pub const SHORTEST: usize = 4;

#[derive(Default)]
pub struct Mask {
    /// Longest first, so that no value is broken up by masking a part of it.
    secrets: BTreeSet<(Reverse<usize>, String)>,
}

impl Mask {
    /// Adds a Secret's values: encoded, plain, as Go quotes them, and line by line.
    pub fn add(&mut self, secret: &Value) {
        let encoded = secret["data"]
            .fields()
            .map(|(_, value)| (value, BASE64_STANDARD.decode(value.text()).unwrap_or_default()));
        for (value, plain) in
            encoded.chain(secret["stringData"].fields().map(|(_, value)| (value, value.text().into())))
        {
            let plain = String::from_utf8_lossy(&plain);
            let quoted = Value::from(plain.trim()).to_string();
            let spellings =
                [value.text(), &plain, &quoted[1..quoted.len() - 1]].into_iter().chain(plain.lines());
            let worth_masking = spellings.map(str::trim).filter(|text| text.len() >= SHORTEST);
            self.secrets.extend(worth_masking.map(|text| (Reverse(text.len()), text.to_owned())));
        }
    }

    pub fn text(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, (_, secret)| text.replace(secret, MASKED))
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
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_masked_however_it_is_spelt() {
        let (mut mask, encoded) = (Mask::default(), BASE64_STANDARD.encode("a\"bc\nsecond\n"));
        mask.add(&json!({"data": {"key": encoded, "flag": "bm8="}}));
        assert_eq!(
            mask.text(&format!(r#"{encoded}, "a\"bc\nsecond", second, no"#)),
            r#"***, "***", ***, no"#
        );
    }
}
