//! A Kubernetes object of the input, as opposed to a live one, which is plain JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Json, Location, ObjectId, hook::Hook, release_mark::ReleaseMark};

/// One object from a manifest or a chart, with the place that it came from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Object {
    /// Its kind, namespace and name. The namespace is as written, so possibly empty, until
    /// [`crate::plan::Plan::new`] resolves it.
    pub id: ObjectId,
    /// The manifest. It is always a mapping, and so is its `metadata` once [`crate::manifest::check`] has
    /// passed it.
    pub body: Value,
    pub location: Location,
    /// The name of the addon that it belongs to. It is empty if the input is not a cluster file.
    #[serde(skip)]
    pub addon: Arc<str>,
    /// This is set if the object is a chart's hook that is due to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<Hook>,
    /// This is set if the object is in the manifest of a release that has a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Arc<ReleaseMark>>,
}

impl Object {
    pub fn new(body: Value, location: Location) -> Self {
        Self { id: ObjectId::of(&body), body, location, addon: Arc::default(), hook: None, release: None }
    }

    pub fn api_version(&self) -> &str {
        self.body["apiVersion"].text()
    }

    /// Returns the API version without its group, such as `v1` for `apps/v1`.
    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }
}
