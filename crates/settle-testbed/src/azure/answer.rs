//! The responses of the Azure double, and its two formats for errors.

use serde_json::{Value, json};

/// The double's response to one request.
pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) body: Value,
    /// The number of the operation that the request has begun, from which its poll URL is made.
    pub(super) operation: Option<usize>,
}

impl Answer {
    pub(super) fn new(code: u16, body: Value) -> Self {
        Self { code, body, operation: None }
    }

    /// Returns an error in the format of the AKS service, with its fields at the top level.
    pub(super) fn bare(code: u16, name: &str) -> Self {
        Self::new(
            code,
            json!({"code": name, "message": "The double refuses this.", "details": null, "subcode": ""}),
        )
    }

    /// Returns an error in the format of the Resource Manager, with its fields under `error`.
    pub(super) fn wrapped(code: u16, name: &str) -> Self {
        Self::new(code, json!({"error": Self::bare(code, name).body}))
    }
}
