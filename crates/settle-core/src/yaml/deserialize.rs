//! Deserializes a document into a Rust type, and turns serde's errors into ones with a line and a suggestion.

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use super::document::Document;
use crate::{Error, Result, text::did_you_mean};

/// Deserializes a document. Unlike in a manifest, a key that is given twice is an error.
pub(crate) fn deserialize<T: DeserializeOwned>(document: &Document) -> Result<T> {
    if let Some((key, location)) = document.repeated_keys.first() {
        return Err(Error::input(format!("`{key}` is given twice")).at(location));
    }
    serde_path_to_error::deserialize(&document.value).map_err(|error| explain(&error, document))
}

/// Rewrites a serde error for someone who edits YAML. Serde gives the details only as text, so this reads
/// them from its message.
fn explain(error: &serde_path_to_error::Error<serde_json::Error>, document: &Document) -> Error {
    let pointer: String = error.path().iter().map(pointer_segment).collect();
    let message = error.inner().to_string();

    // For an unknown field or variant, serde quotes that first, and then each one that it would have accepted.
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    if message.starts_with("unknown ")
        && let Some((word, known)) = quoted.split_first()
    {
        let what = if message.starts_with("unknown field") { "field" } else { "choice" };
        let listed = || format!("expected one of: {}", known.join(", "));
        return Error::input(format!("unknown {what} `{word}`"))
            .at(&document.lines.locate(&format!("{pointer}/{word}")))
            .hint(did_you_mean(word, known.iter().copied()).unwrap_or_else(listed));
    }

    let is_scalar =
        document.value.pointer(&pointer).is_some_and(|value| value.is_number() || value.is_boolean());
    let needs_quotes = is_scalar && message.ends_with("a string");
    let path = if pointer.is_empty() { String::new() } else { format!("`{}`: ", error.path()) };
    Error::input(format!("{path}{}", in_yaml_terms(&message)))
        .at(&document.lines.locate(&pointer))
        .maybe_hint(needs_quotes.then(|| "put the value in quotes".into()))
}

fn pointer_segment(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => format!("/{index}"),
        Segment::Map { key } | Segment::Enum { variant: key } => format!("/{key}"),
        Segment::Unknown => String::new(),
    }
}

/// Rewords serde's message about a wrong type, replacing Rust's terms such as `u16` and `struct` with YAML's.
fn in_yaml_terms(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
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
