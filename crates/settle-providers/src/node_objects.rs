//! Reads and writes the Node objects of a cluster, for the providers that manage them.

use std::time::Duration;

use serde_json::{Value, json};
use settle_core::{Json, Result, kinds, lifecycle::Version};
use settle_kube::{Backoff, Client, Health, Resource};

/// How long a list of nodes may take before the API server counts as unavailable.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);

/// The result of [`list`].
pub(crate) enum NodeList {
    Nodes(Vec<Value>),
    /// The API server is not ready or does not answer. The text says so for the user.
    Outage(String),
}

/// Returns the version that the node's kubelet reports, if it has reported one.
pub(crate) fn kubelet_version(node: &Value) -> Option<Version> {
    Version::parse(node["status"]["nodeInfo"]["kubeletVersion"].text())
}

pub(crate) async fn get(client: &Client, name: &str) -> Result<Option<Value>> {
    client
        .get(&Resource::v1(kinds::NODE), "", name)
        .await
        .map_err(|error| error.while_trying_to(&format!("read node {name}")))
}

/// Sets an annotation on a node, or removes it if `value` is `None`.
pub(crate) async fn annotate(client: &Client, node: &Value, key: &str, value: Option<String>) -> Result<()> {
    let patched = client
        .patch(&Resource::v1(kinds::NODE), node, json!({"metadata": {"annotations": {key: value}}}))
        .await;
    patched.map(drop).map_err(|error| error.while_trying_to(&format!("change node {}", node.name())))
}

pub(crate) async fn delete(client: &Client, node: &Value) -> Result<()> {
    client
        .delete(&Resource::v1(kinds::NODE), node, None)
        .await
        .map_err(|error| error.while_trying_to(&format!("delete node {}", node.name())))
}

/// Waits until the node of this name exists and the condition `holds` for it, and then returns it.
pub(crate) async fn until(client: &Client, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    let mut backoff = Backoff::default();
    loop {
        match get(client, name).await?.filter(&holds) {
            Some(node) => return Ok(node),
            None => tokio::time::sleep(backoff.pause()).await,
        }
    }
}

/// Lists the nodes that match a label selector. Unlike other requests, it reports an outage of the API server
/// and does not wait for it to end.
pub(crate) async fn list(client: &Client, selector: &str) -> Result<NodeList> {
    let outage =
        |why: &str| NodeList::Outage(format!("the API server at {} is not ready: {why}", client.server()));
    if let Health::Unreachable(why) | Health::Unready { why, .. } = client.check_health().await {
        return Ok(outage(&why));
    }
    let query = Resource::v1(kinds::NODE).in_namespace("").with_labels(selector);
    match tokio::time::timeout(LIST_TIMEOUT, client.list(&query)).await {
        Ok(Ok(nodes)) => Ok(NodeList::Nodes(nodes)),
        Ok(Err(error)) => Err(error.while_trying_to("list the nodes")),
        Err(_) => Ok(outage("no answer")),
    }
}
