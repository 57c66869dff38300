//! JSON is nearly YAML. The rest is streams of objects, and escapes that YAML does not have.

use std::sync::Arc;

use serde_json::{Deserializer, Value};

use super::{Document, Filling, Lines, builder, scalar};

/// `None` unless `text` is a stream of JSON objects.
pub(super) fn documents(file: &Arc<str>, text: &str, depth: usize) -> Option<Vec<Document>> {
    let mut stream = Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut start) = (Vec::new(), 1, 0);
    while text[start..].trim_start().starts_with('{') {
        let mut value = stream.next()?.ok()?;
        scalar::whole_numbers(&mut value);
        let source = &text[start..stream.byte_offset()];
        let first_line = line + source[..source.len() - source.trim_start().len()].matches('\n').count();
        (line, start) = (line + source.matches('\n').count(), stream.byte_offset());

        // Read as YAML, it also gives the lines of its parts.
        let as_yaml =
            builder::documents(file.clone(), source.trim_start(), first_line, depth, &Filling::default());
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
