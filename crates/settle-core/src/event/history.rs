//! What `settle history` and `settle list` report. It is apart from the stored revision, so that each can change by itself.

use jiff::Timestamp;
use serde::Serialize;

/// One revision of a set.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionReport {
    pub revision: u64,
    pub time: Timestamp,
    pub outcome: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_to: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<String>,
    pub created: usize,
    pub updated: usize,
    pub deleted: usize,
    /// The first few changes.
    pub changes: Vec<String>,
}

/// One set in a cluster.
#[derive(Debug, Clone, Serialize)]
pub struct SetReport {
    pub namespace: String,
    pub name: String,
    /// What it is applied from: `manifests`, `chart` or `cluster`.
    pub source: &'static str,
    /// How many members it has. This is `None` if its inventory cannot be read.
    pub objects: Option<usize>,
    /// Its newest revision, if it has a history that this user may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<RevisionReport>,
}
