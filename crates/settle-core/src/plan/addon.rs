//! The input to a plan.

use serde::{Deserialize, Serialize};

use crate::{Object, chart::Release, sops::Decrypted};

/// A group of objects that share a default namespace, and that other addons can wait for by name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Addon {
    /// This is empty for input that is not a cluster file.
    pub name: String,
    /// The namespace of the objects that name none.
    pub namespace: String,
    /// Whether an object that names another namespace is an error, as with kubectl's `-n`.
    pub enforce_namespace: bool,
    /// The names of the addons that must be ready before this one is applied.
    pub needs: Vec<String>,
    pub objects: Vec<Object>,
    /// The names of its files that have no objects in them.
    pub empty_files: Vec<String>,
    /// This is set if the addon is a chart that has been rendered for a cluster.
    pub release: Option<Release>,
    /// What has been decrypted to make its objects.
    #[serde(default, skip_serializing_if = "Decrypted::is_empty")]
    pub decrypted: Decrypted,
}
