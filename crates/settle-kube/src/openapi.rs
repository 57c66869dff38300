//! Reads the OpenAPI documents in which the API server describes its kinds.

use serde_json::Value;
use settle_core::kinds;

use crate::{Client, Resource};

/// Returns the document for a resource's group and version, or `None` if the server does not give one.
pub async fn document(client: &Client, resource: &Resource) -> Option<Value> {
    let root = if resource.kind.group.is_empty() { "api" } else { "apis" };
    let path = format!("/openapi/v3/{root}/{}", resource.api_version());
    if kinds::is_built_in(&resource.kind) {
        return client.get_path(&path).await.ok();
    }
    // An aggregated API may fail this request for good, so it is not repeated.
    serde_json::from_str(&client.try_text(path).await?).ok()
}
