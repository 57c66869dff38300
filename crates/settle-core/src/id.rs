//! Identifies kinds and objects. The API version is left out, since every version refers to the same object.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Json;

/// A kind within its API group. The core group is the empty string.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    pub fn new(group: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    /// Returns the kind of an object, or of a reference that has `apiVersion` and `kind`.
    #[doc(hidden)]
    pub fn of(object: &Value) -> Self {
        let group = object["apiVersion"].text().split_once('/').map_or("", |(group, _)| group);
        Self::new(group, object["kind"].text())
    }

    /// Parses `Kind` or `Kind.group`, which is the form that `Display` writes.
    #[doc(hidden)]
    pub fn parse(text: &str) -> Self {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        Self::new(group, kind)
    }

    /// Returns the group and the kind as strings, so that they can be matched against the constants in `kinds`.
    #[doc(hidden)]
    pub fn pair(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pair() {
            ("", kind) => f.write_str(kind),
            (group, kind) => write!(f, "{kind}.{group}"),
        }
    }
}

/// Identifies one object in a cluster by its kind, namespace and name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    #[serde(flatten)]
    pub kind: GroupKind,
    /// This is empty for a cluster-scoped object.
    pub namespace: String,
    /// This is empty if the ID is a placeholder for a selector that has matched no object.
    pub name: String,
}

impl ObjectId {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: GroupKind::new(group, kind), namespace: namespace.into(), name: name.into() }
    }

    #[doc(hidden)]
    pub fn of(object: &Value) -> Self {
        Self { kind: GroupKind::of(object), namespace: object.namespace().into(), name: object.name().into() }
    }

    /// Returns the kind and the name as kubectl writes them, such as `deployment/api`.
    #[doc(hidden)]
    pub fn short(&self) -> String {
        let slash = if self.name.is_empty() { "" } else { "/" };
        format!("{}{slash}{}", self.kind.kind.to_lowercase(), self.name)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.short()),
            namespace => write!(f, "{} in {namespace}", self.short()),
        }
    }
}
