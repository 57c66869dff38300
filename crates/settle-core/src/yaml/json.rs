//! Parses JSON input. Most JSON is valid YAML, but a stream of several objects is not, and nor are some of
//! JSON's escapes.

use std::sync::Arc;

use serde_json::{Deserializer, Value};

use super::{
    builder,
    document::{Document, Lines},
    scalar,
    variables::Substitutions,
};

/// Returns a document for each object, or `None` if `text` is not a stream of JSON objects.
pub(super) fn documents(file: &Arc<str>, text: &str, depth: usize) -> Option<Vec<Document>> {
    let mut stream = Deserializer::from_str(text).into_iter::<Value>();
    let mut documents = Vec::new();
    let mut line = 1;
    let mut start = 0;
    while text[start..].trim_start().starts_with('{') {
        let mut value = stream.next()?.ok()?;
        scalar::whole_numbers(&mut value);
        let source = &text[start..stream.byte_offset()];
        let first_line = line + source[..source.len() - source.trim_start().len()].matches('\n').count();
        line += source.matches('\n').count();
        start = stream.byte_offset();

        // The JSON parser gives no line numbers, so the object is also parsed as YAML where that works.
        let as_yaml = builder::documents(
            file.clone(),
            source.trim_start(),
            first_line,
            depth,
            &Substitutions::default(),
        );
        documents.push(match as_yaml.ok().and_then(|mut documents| documents.pop()) {
            Some(document) => Document { value, ..document },
            None => Document {
                value,
                lines: Lines { file: file.clone(), by_pointer: [(String::new(), first_line)].into() },
                repeated_keys: Vec::new(),
            },
        });
    }
    text[start..].trim().is_empty().then_some(documents)
}
