//! Limits how much input one run takes in. A file's size says little about that, since a mapping of seven bytes takes
//! about a hundred times as much memory.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::Value;

use crate::{Error, Json, Result};

/// The most text that a run reads, from all its files together.
const MAX_TEXT: usize = 128 << 20;
/// The most memory that the values of all those files may take.
const MAX_MEMORY: usize = 640 << 20;
/// The largest request that an API server accepts.
pub(super) const MAX_OBJECT_JSON: usize = 3 << 20;

/// What a run has used so far of its limits.
#[derive(Default)]
pub struct Budget {
    text: AtomicUsize,
    memory: AtomicUsize,
}

impl Budget {
    /// Counts the bytes of the file `name`, and fails once the run has too many.
    pub fn add_text(&self, name: &str, bytes: usize) -> Result<()> {
        if self.text.fetch_add(bytes, Relaxed).saturating_add(bytes) > MAX_TEXT {
            return Err(too_much(format!("with {name}, the input is larger than {} MiB", MAX_TEXT >> 20)));
        }
        Ok(())
    }

    /// Fails if values of this many bytes would be too much.
    pub(super) fn check_memory(&self, bytes: usize) -> Result<()> {
        if self.memory.load(Relaxed) + bytes > MAX_MEMORY {
            return Err(too_much(format!(
                "the input takes more than {} MiB of memory to read",
                MAX_MEMORY >> 20
            )));
        }
        Ok(())
    }

    pub(super) fn add_memory(&self, bytes: usize) {
        self.memory.fetch_add(bytes, Relaxed);
    }
}

fn too_much(message: String) -> Error {
    Error::input(message).hint("split it into several runs")
}

/// How large a value is.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    /// Roughly the bytes of memory that it takes.
    pub(super) memory: usize,
    /// Roughly its length as JSON.
    pub(super) json: usize,
    /// How many levels of lists and mappings it has.
    pub(super) height: usize,
}

impl Size {
    pub(super) const LIST: Self = Self { memory: 160, json: 2, height: 0 };
    /// However few its keys, a mapping has room for eleven.
    pub(super) const MAPPING: Self = Self { memory: 672, json: 2, height: 0 };

    pub(super) fn of_text(text: &str) -> Self {
        Self { memory: 64 + text.len(), json: text.len() + 3, height: 0 }
    }

    /// Returns the size of `value` with all that is in it.
    pub(super) fn of(value: &Value) -> Self {
        let mut size = match value {
            Value::String(text) => Self::of_text(text),
            Value::Array(_) => Self::LIST,
            Value::Object(_) => Self::MAPPING,
            _ => Self { memory: 64, json: 2, height: 0 },
        };
        let keys = value.fields().map(|(key, _)| Self::of_text(key));
        let values = value.items().iter().chain(value.fields().map(|(_, field)| field));
        for child in keys.chain(values.map(Self::of)) {
            size.memory += child.memory;
            size.json += child.json;
            size.height = size.height.max(child.height + 1);
        }
        size
    }
}
