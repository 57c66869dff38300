use std::sync::Arc;

use serde_json::Value;

use crate::{Json, Location, ObjectId};

/// An object of the input, and where it came from.
#[derive(Debug, Clone)]
pub struct Object {
    /// Its namespace is as written until [`crate::plan::Plan::new`] resolves it.
    pub id: ObjectId,
    /// Always a mapping whose `metadata` is a mapping.
    pub body: Value,
    pub location: Location,
    /// Empty outside a cluster file.
    pub addon: Arc<str>,
}

impl Object {
    pub fn api_version(&self) -> &str {
        self.body["apiVersion"].text()
    }

    /// The version without its group.
    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }
}
