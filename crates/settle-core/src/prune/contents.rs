//! Describes the objects that go with a Namespace or a CRD, although they have no owner reference to it.

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, kinds};

/// What a Namespace or a CRD holds.
#[derive(Debug, Clone)]
pub(super) enum Contents {
    Namespace(String),
    Kind(GroupKind),
    /// A CRD's metadata names only its API group, so it is taken to hold every kind of that group.
    Group(String),
}

impl Contents {
    pub(super) fn of(object: &Value) -> Option<Self> {
        match GroupKind::of(object).pair() {
            kinds::NAMESPACE => Some(Self::Namespace(object.name().into())),
            kinds::CRD if object["spec"].is_object() => Some(Self::Kind(kinds::defined_by(object))),
            kinds::CRD => Some(Self::Group(object.name().split_once('.')?.1.into())),
            _ => None,
        }
    }

    pub(super) fn include(&self, id: &ObjectId) -> bool {
        match self {
            Self::Namespace(name) => id.namespace == *name,
            Self::Kind(kind) => id.kind == *kind,
            Self::Group(group) => id.kind.group == *group,
        }
    }
}
