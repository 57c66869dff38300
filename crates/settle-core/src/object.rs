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
    /// The block of text that its file ends in, if that has been given the final line break which the file lacks.
    #[serde(rename = "completedText", skip_serializing_if = "Option::is_none")]
    pub completed_text: Option<Box<str>>,
}

impl Object {
    pub fn new(body: Value, location: Location) -> Self {
        Self {
            id: ObjectId::of(&body),
            body,
            location,
            addon: Arc::default(),
            hook: None,
            release: None,
            completed_text: None,
        }
    }

    /// Returns the object as Settle's first release read it, if that differs. It left the last line break out.
    pub fn as_formerly_read(&self) -> Option<Self> {
        fn shorten(value: &mut Value, completed: &str) {
            match value {
                Value::String(text) if text == completed => _ = text.pop(),
                Value::Array(items) => items.iter_mut().for_each(|item| shorten(item, completed)),
                Value::Object(fields) => fields.values_mut().for_each(|field| shorten(field, completed)),
                _ => {}
            }
        }
        let completed = self.completed_text.as_ref()?;
        let mut former = Self { completed_text: None, ..self.clone() };
        shorten(&mut former.body, completed);
        Some(former)
    }

    pub fn api_version(&self) -> &str {
        self.body["apiVersion"].text()
    }

    /// Returns the API version without its group, such as `v1` for `apps/v1`.
    pub fn version(&self) -> &str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }
}
