//! Deserializes a document, and turns serde's complaint into a line, a cause and a suggestion.

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use crate::{Error, Result, text::did_you_mean, yaml::Document};

pub(crate) fn deserialize<T: DeserializeOwned>(document: &Document) -> Result<T> {
    if let Some((key, location)) = document.repeated_keys.first() {
        return Err(Error::input(format!("`{key}` is given twice")).at(location));
    }
    serde_path_to_error::deserialize(&document.value).map_err(|error| {
        let pointer: String = error.path().iter().map(pointer_step).collect();
        let complaint = error.inner().to_string();
        // Serde quotes the offending word first, and then each one that it would have accepted.
        let quoted: Vec<&str> = complaint.split('`').skip(1).step_by(2).collect();
        match quoted.split_first() {
            Some((word, known)) if complaint.starts_with("unknown ") => {
                let what = if complaint.starts_with("unknown field") { "field" } else { "choice" };
                let listed = || format!("expected one of: {}", known.join(", "));
                Error::input(format!("unknown {what} `{word}`"))
                    .at(&document.lines.locate(&format!("{pointer}/{word}")))
                    .hint(did_you_mean(word, known.iter().copied()).unwrap_or_else(listed))
            }
            _ => {
                let is_scalar =
                    document.value.pointer(&pointer).is_some_and(|v| v.is_number() || v.is_boolean());
                let wants_quotes = is_scalar && complaint.ends_with("a string");
                let path = if pointer.is_empty() { String::new() } else { format!("`{}`: ", error.path()) };
                Error::input(format!("{path}{}", in_yaml_terms(&complaint)))
                    .at(&document.lines.locate(&pointer))
                    .maybe_hint(wants_quotes.then(|| "put the value in quotes".into()))
            }
        }
    })
}

fn pointer_step(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => format!("/{index}"),
        Segment::Map { key } | Segment::Enum { variant: key } => format!("/{key}"),
        Segment::Unknown => String::new(),
    }
}

fn in_yaml_terms(complaint: &str) -> String {
    let Some((found, expected)) = complaint.rsplit_once(", expected ") else { return complaint.into() };
    let expected = match expected {
        "a sequence" => "a list",
        "a string" | "path string" => "text",
        "u16" => "a whole number from 0 to 65535",
        "a nonzero u16" => "a whole number from 1 to 65535",
        "map with a single key" | "string or map" => "exactly one choice",
        _ if expected.starts_with("struct ") || expected == "a map" => "a mapping",
        _ => expected,
    };
    match found.split_once(": ").map_or(found, |(_, found)| found) {
        "sequence" => format!("expected {expected}, found a list"),
        "map" => format!("expected {expected}, found a mapping"),
        "null" | "unit value" | "unit variant" => format!("expected {expected}, found nothing"),
        found => format!("expected {expected}, found {}", found.replace("floating point", "number")),
    }
}
