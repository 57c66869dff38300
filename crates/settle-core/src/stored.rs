//! What all stored formats share.

use serde_json::Value;

use crate::{Error, Result};

/// `format` is the field that holds the version of `subject`, and `known` the one that this release writes.
pub fn refuse_newer(subject: impl std::fmt::Display, format: &Value, known: u64) -> Result<()> {
    match format.as_u64() {
        Some(format) if format > known => {
            Err(Error::input(format!("{subject} has format {format}, and this Settle reads up to {known}"))
                .hint("upgrade Settle"))
        }
        _ => Ok(()),
    }
}
