//! The label by which Settle recognises the objects that it has applied.

use serde_json::Value;

use crate::Json;

/// The ApplySet label, whose value is the ID of the set that an object belongs to.
pub const PART_OF: &str = "applyset.kubernetes.io/part-of";
/// The annotation on an object that someone else has made, and to which Settle has only added fields.
pub(crate) const SHARED_ANNOTATION: &str = "kubesettle.dev/shared";

/// The label that Settle puts on every object of a run. It shows which objects are ours, and lets watches
/// select only those.
#[derive(Debug, Clone)]
pub struct OwnerLabel {
    pub key: &'static str,
    pub value: String,
}

impl OwnerLabel {
    /// Returns the label for objects that are applied without a set.
    pub fn unnamed() -> Self {
        Self { key: "kubesettle.dev/managed", value: "true".into() }
    }

    /// Returns the label as the selector of a list or watch request.
    pub fn selector(&self) -> String {
        format!("{}={}", self.key, self.value)
    }

    /// Returns true if the object has this label with this value.
    pub fn is_on(&self, object: &Value) -> bool {
        object.label(self.key) == Some(&self.value)
    }
}
