//! One entry of a cluster file's `spec.addons`, and where it is in the file.

use settle_core::{
    Error, Location, Object, Result,
    cluster_file::{AddonSpec, ClusterFile},
    event::Reporter,
    plan::Addon,
};

use crate::helm::Edits;

/// Refers to one addon of a cluster file by its position, so that errors can name its lines.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    file: &'a ClusterFile,
    pub(super) index: usize,
}

impl<'a> Entry<'a> {
    pub(super) fn all(file: &'a ClusterFile) -> impl Iterator<Item = Self> {
        (0..file.spec.addons.len()).map(move |index| Self { file, index })
    }

    pub(super) fn spec(self) -> &'a AddonSpec {
        &self.file.spec.addons[self.index]
    }

    /// Returns the line of one of this addon's fields, such as `manifests/0`.
    pub(super) fn locate(self, field: &str) -> Location {
        self.file.locate(&format!("/spec/addons/{}/{field}", self.index))
    }

    /// Returns the field that names its repository or artifact.
    pub(super) fn fetched_field(self) -> &'static str {
        if self.spec().git.is_some() { "git" } else { "oci" }
    }

    /// Gives an error the line of one of this addon's fields, unless it already has a location.
    pub(super) fn error_at(self, field: &str, error: Error) -> Error {
        if error.location.is_some() { error } else { error.at(&self.locate(field)) }
    }

    /// Applies this addon's `exclude`, `patches` and `ignoreFields` to its objects.
    pub(super) fn edit(self, objects: &mut Vec<Object>, reporter: &Reporter) -> Result<()> {
        self.file.edit(self.index, objects, reporter)
    }

    pub(super) fn edits(self) -> Edits<'a> {
        Edits(Some((self.file, self.index)))
    }

    /// Returns this addon with its final objects, in the form that a plan takes.
    pub(super) fn addon(self, objects: Vec<Object>) -> Addon {
        let AddonSpec { name, namespace, needs, .. } = self.spec();
        Addon {
            name: name.clone(),
            namespace: namespace.as_deref().unwrap_or("default").into(),
            needs: needs.clone(),
            objects,
            ..Addon::default()
        }
    }
}
