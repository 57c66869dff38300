//! YAML to JSON as Kubernetes reads it (YAML 1.1), remembering the line of each part.

mod builder;
mod json;
mod scalar;
mod variables;

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use serde_json::Value;

use self::variables::Filling;
pub use self::variables::{Variables, is_name as is_variable_name};
use crate::{Error, Location, Result};

/// One document of a file.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    pub lines: Lines,
    /// Keys given twice in one mapping, where the last one won.
    pub repeated_keys: Vec<(String, Location)>,
}

/// Where the parts of a document are, by JSON pointer.
#[derive(Debug)]
pub struct Lines {
    file: Arc<str>,
    by_pointer: HashMap<String, usize>,
}

impl Lines {
    /// The place of the part at `pointer`, or of its nearest ancestor whose line is known.
    pub fn locate(&self, mut pointer: &str) -> Location {
        loop {
            match (self.by_pointer.get(pointer), pointer.rsplit_once('/')) {
                (None, Some((parent, _))) => pointer = parent,
                (line, _) => return Location { file: self.file.clone(), line: line.copied().unwrap_or(1) },
            }
        }
    }
}

/// The documents of a file that are not empty. Lines are kept for parts up to `depth` levels down.
pub fn parse(file: &str, bytes: &[u8], depth: usize) -> Result<Vec<Document>> {
    parse_with(file, bytes, depth, None)
}

/// The same, filling in `variables`.
pub fn parse_with(
    file: &str,
    bytes: &[u8],
    depth: usize,
    variables: Option<Variables<'_>>,
) -> Result<Vec<Document>> {
    let file: Arc<str> = file.into();
    let text = decode_text(&file, bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    let (text, filling) = Filling::hide(text, variables.filter(|_| text.contains("${")));
    match &text {
        Cow::Borrowed(text) => json::documents(&file, text, depth),
        Cow::Owned(_) => None,
    }
    .map_or_else(|| builder::documents(file.clone(), &text, 1, depth, &filling), Ok)
}

fn decode_text<'a>(file: &Arc<str>, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
                let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
                Error::input("this line is not UTF-8 text")
                    .at(&Location { file: file.clone(), line })
                    .hint("save the file as UTF-8")
            });
        }
    };
    let (pairs, rest) = bytes.as_chunks::<2>();
    let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok();
    text.filter(|_| rest.is_empty())
        .map(Cow::Owned)
        .ok_or_else(|| Error::input(format!("{file} starts as UTF-16 text but is damaged")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
            parse_with("t.yaml", text.as_bytes(), 0, Some(&variables))
                .map(|mut documents| documents.remove(0).value)
        };
        assert_eq!(
            read("[${N}, '${N}', v${N}, ${V}, ${EVIL}, ${EMPTY:-d}, ${NONE:-true}, '$${N} $N ${ $$'] # ${UNSET}").unwrap(),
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
