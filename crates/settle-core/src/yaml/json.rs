//! Parses JSON input. Most JSON is valid YAML, but a stream of several objects is not, and nor are some of
//! JSON's escapes.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::{
    budget::Size,
    builder::{self, Input, Refusal},
    document::{Document, Lines},
    scalar,
};
use crate::{Error, Location, Result};

/// Returns the text of each object with the line that it starts on, or `None` if `text` is not a stream of JSON objects.
pub(super) fn split(text: &str) -> Option<Vec<(&str, usize)>> {
    let mut stream = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut objects = Vec::new();
    let mut line = 1;
    let mut start = 0;
    while text[start..].trim_start().starts_with('{') {
        stream.next()?.ok()?;
        let source = &text[start..stream.byte_offset()];
        let object = source.trim_start();
        objects.push((object, line + source[..source.len() - object.len()].matches('\n').count()));
        line += source.matches('\n').count();
        start = stream.byte_offset();
    }
    text[start..].trim().is_empty().then_some(objects)
}

/// Parses one object. The JSON parser has no limits and gives no line numbers, so the text is first parsed as YAML.
pub(super) fn document(text: &str, input: Input<'_>) -> Result<Document> {
    let start = Location { file: input.file.clone(), line: input.first_line };
    let as_yaml = match builder::documents(text, input) {
        Ok(mut documents) => documents.pop().map(|document| Document { value: Value::Null, ..document }),
        Err(Refusal { error, is_over_limit: true }) => return Err(error),
        Err(_) => {
            // This counts the punctuation within strings too, and so errs on the safe side.
            let most_memory = text.len()
                + text.matches(['{', '[']).count() * Size::MAPPING.memory
                + text.matches([':', ',']).count() * Size::of_text("").memory;
            input.budget.check_memory(most_memory).map_err(|error| error.at(&start))?;
            input.budget.add_memory(most_memory);
            None
        }
    };
    let mut value = serde_json::from_str(text).map_err(|error| {
        let why = error.to_string().replace("recursion limit exceeded", "values nest too deeply");
        Error::input(format!("invalid JSON: {why}")).at(&start)
    })?;
    scalar::whole_numbers(&mut value);
    Ok(match as_yaml {
        Some(document) => Document { value, ..document },
        None => Document {
            value,
            lines: Lines { file: start.file, by_pointer: [(String::new(), start.line)].into() },
            repeated_keys: Vec::new(),
            unset: Vec::new(),
            completed_text: None,
        },
    })
}
