use std::sync::Arc;

use serde_json::Value;

use crate::{Json, Location, ObjectId, chart::Hook};

/// An object of the input, and where it came from.
#[derive(Debug, Clone)]
pub struct Object {
    /// Its namespace is as written until [`crate::plan::Plan::new`] resolves it.
    pub id: ObjectId,
    /// Always a mapping. Once it has been checked, so is its `metadata`.
    pub body: Value,
    pub location: Location,
    /// Empty outside a cluster file.
    pub addon: Arc<str>,
    /// Its place among the hooks of its chart, if they are to run.
    pub hook: Option<Hook>,
}

impl Object {
    pub fn new(body: Value, location: Location) -> Self {
        Self { id: ObjectId::of(&body), body, location, addon: Arc::default(), hook: None }
    }

    pub fn api_version(&self) -> &str {
        self.body["apiVersion"].text()
    }

    /// The version without its group.
    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }
}
