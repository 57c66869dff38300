//! A parsed document, and the line that each of its values came from.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use crate::{Error, Location};

/// One document of a YAML or JSON file.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    pub lines: Lines,
    /// The keys that were given twice in one mapping, each with the place of the repeat. The last value was kept.
    pub repeated_keys: Vec<(String, Location)>,
    /// The pointer of each value that has a variable which is not set, with the error about that. The value is empty.
    pub unset: Vec<(String, Error)>,
    /// The block of text that the file ends in, if the file lacks a final line break and the text has been given one.
    pub completed_text: Option<String>,
}

/// The line numbers of a document's values, by JSON pointer.
#[derive(Debug)]
pub struct Lines {
    pub(super) file: Arc<str>,
    pub(super) by_pointer: HashMap<String, usize>,
}

impl Lines {
    /// Gives the value at the pointer `to`, and all within it, the lines of the value at `from`.
    pub(crate) fn copy(&mut self, from: &str, to: &str) {
        let moved = |(pointer, line): (&String, &usize)| {
            let rest = pointer.strip_prefix(from).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some((format!("{to}{rest}"), *line))
        };
        let copies: Vec<(String, usize)> = self.by_pointer.iter().filter_map(moved).collect();
        self.by_pointer.extend(copies);
    }

    /// Returns the location of the value at `pointer`, or of its nearest ancestor whose line was recorded.
    pub fn locate(&self, mut pointer: &str) -> Location {
        loop {
            match (self.by_pointer.get(pointer), pointer.rsplit_once('/')) {
                (None, Some((parent, _))) => pointer = parent,
                (line, _) => return Location { file: self.file.clone(), line: line.copied().unwrap_or(1) },
            }
        }
    }
}
