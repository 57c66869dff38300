//! Names the objects that a run waits for and does not write.

use settle_core::{GroupKind, Location};

/// One object by name, or all the objects of one kind that a selector matches.
#[derive(Debug, Clone)]
pub struct Target {
    pub kind: KindRef,
    /// An empty namespace means all namespaces.
    pub namespace: String,
    pub selection: NameOrSelector,
    /// Where a manifest names the object, if one does.
    pub location: Option<Location>,
}

/// The kind of a target.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum KindRef {
    /// A kind, and the version to read it in. If that version is not served, the server's preferred one is used.
    Exact(GroupKind, String),
    /// A kind as the user typed it, such as `deploy` or `certificates.cert-manager.io`.
    Unresolved(String),
}

/// Says which objects of its kind a target means.
#[derive(Debug, Clone)]
pub enum NameOrSelector {
    Name(String),
    /// A label selector. An empty one matches every object.
    Selector(String),
}
