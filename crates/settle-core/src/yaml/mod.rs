//! Parses YAML into JSON as kubectl does, by the rules of YAML 1.1, and remembers the line of each value.

mod budget;
mod builder;
mod deserialize;
mod document;
mod encoding;
mod json;
mod options;
mod repairs;
mod scalar;
mod variables;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::deserialize::deserialize;
pub use self::{
    budget::Budget,
    document::{Document, Lines},
    options::Options,
    variables::{Variables, is_name as is_variable_name},
};
use self::{builder::Input, variables::Substitutions};
use crate::{Error, Result};

/// Parses a file into its documents, leaving out empty ones. Lines are recorded for values up to `depth`
/// levels down.
pub fn parse(file: &str, bytes: &[u8], depth: usize) -> Result<Vec<Document>> {
    parse_with(file, bytes, Options { line_depth: depth, ..Options::default() })
}

/// Does the same as [`parse`], with more choices.
pub fn parse_with(file: &str, bytes: &[u8], options: Options<'_>) -> Result<Vec<Document>> {
    let file: Arc<str> = file.into();
    let text = encoding::decode_text(&file, bytes)?;
    let text = repairs::between_documents(&text);
    let own_budget = Budget::default();
    let input = Input {
        file: &file,
        first_line: 1,
        options,
        budget: options.budget.unwrap_or(&own_budget),
        substitutions: &Substitutions::default(),
    };
    let documents = if let Some(variables) = options.variables.filter(|_| text.contains("${")) {
        let (text, substitutions) = Substitutions::extract(&text, variables);
        builder::documents(&text, Input { substitutions: &substitutions, ..input })
    } else if let Some(objects) = json::split(&text) {
        return objects
            .into_iter()
            .map(|(text, first_line)| json::document(text, Input { first_line, ..input }))
            .collect();
    } else {
        builder::documents(&text, input)
    };
    documents.map_err(|refusal| refusal.error)
}

/// Returns `value` as YAML in which no value is folded, because scripts pick keys out of a kubeconfig line by line.
pub fn to_text(value: &Value) -> Result<String> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })
        .map_err(|error| Error::failed(format!("cannot write YAML: {error}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn value(text: &str) -> Value {
        parse("t.yaml", text.as_bytes(), 0).unwrap().remove(0).value
    }

    fn error(text: &str) -> String {
        parse("t.yaml", text.as_bytes(), 0).unwrap_err().to_string()
    }

    #[test]
    fn scalars_follow_yaml_1_1() {
        assert_eq!(
            value(
                "[yes, Off, 'no', 0400, 0x1F, 1_000, 1e3, 1.5, 089, =, ~, 2020-01-01, 1:30, !!str 5, 1.2.3]"
            ),
            json!([
                true,
                false,
                "no",
                256,
                31,
                1000,
                1000,
                1.5,
                89,
                "=",
                null,
                "2020-01-01",
                "1:30",
                "5",
                "1.2.3"
            ])
        );
        assert_eq!(value("{on: 1, 80: 2}"), json!({"true": 1, "80": 2}));
    }

    #[test]
    fn merge_keys_and_aliases_expand() {
        let merged = value("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {<<: [*a, *b], p: 3}");
        assert_eq!(merged["c"], json!({"p": 3, "q": 1, "r": 2}));
    }

    #[test]
    fn the_last_of_two_keys_wins_and_is_reported() {
        let document = parse("t.yaml", b"a: 1\na: 2\n", 0).unwrap().remove(0);
        assert_eq!(document.value, json!({"a": 2}));
        assert_eq!(document.repeated_keys[0].1.line, 2);
    }

    #[test]
    fn encodings_give_the_same_value() {
        let utf16: Vec<u8> = "\u{feff}a: é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse("t", &utf16, 0).unwrap()[0].value, json!({"a": "é"}));
        assert_eq!(value("\u{feff}a: é\r\n"), json!({"a": "é"}));
    }

    #[test]
    fn variables_fill_in_values_and_never_structure() {
        let variables = |name: &str| {
            [("N", "3"), ("V", "1.30"), ("EVIL", "a, b: [c]\n#"), ("EMPTY", "")]
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| (*value).into())
        };
        let read = |text: &str| {
            parse_with(
                "t.yaml",
                text.as_bytes(),
                Options { variables: Some(&variables), ..Options::default() },
            )
            .map(|mut documents| documents.remove(0).value)
        };
        let text =
            "[${N}, '${N}', v${N}, ${V}, ${EVIL}, ${EMPTY:-d}, ${NONE:-true}, '$${N} $N ${ $$'] # ${UNSET}";
        assert_eq!(
            read(text).unwrap(),
            json!([3, "3", "v3", "1.30", "a, b: [c]\n#", "d", true, "${N} $N ${ $$"])
        );
        assert_eq!(
            read("a: 1\nb: ${UNSET}").unwrap_err().to_string(),
            "t.yaml:2: the variable UNSET is not set"
        );
    }

    #[test]
    fn json_may_come_as_a_stream() {
        let documents = parse("t", b"{\"a\": \"\\ud83d\\ude00\\/\"}{\"b\": 1.0}\n\n\t{\"c\": 1}", 0).unwrap();
        let found: Vec<_> = documents
            .iter()
            .map(|document| (document.value.clone(), document.lines.locate("").line))
            .collect();
        assert_eq!(found, [(json!({"a": "😀/"}), 1), (json!({"b": 1}), 1), (json!({"c": 1}), 3)]);
    }

    #[test]
    fn hostile_input_is_refused() {
        let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        assert!(error(&format!("a0: &a0 [x]\n{bomb}")).contains("aliases expand"));
        let chain: String = (1..400).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
        assert!(error(&format!("a0: &a0 [x]\n{chain}")).contains("levels deep"));
        assert!(error(&"[".repeat(100_000)).starts_with("t.yaml:1: "));
        assert!(error("a: &a [*a]").contains("itself"));
    }
}
