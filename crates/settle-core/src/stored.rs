//! The version check for everything that Settle stores, on disk or in a cluster.

use serde_json::Value;

use crate::{Error, Result};

/// Fails if a newer Settle has stored `subject`, which this one might misread. `format` is the stored version
/// number, and `known` is the one that this release writes.
pub fn refuse_newer(subject: impl std::fmt::Display, format: &Value, known: u64) -> Result<()> {
    match format.as_u64() {
        Some(format) if format > known => {
            Err(Error::input(format!("{subject} has format {format}, and this Settle reads up to {known}"))
                .hint("upgrade Settle"))
        }
        _ => Ok(()),
    }
}
