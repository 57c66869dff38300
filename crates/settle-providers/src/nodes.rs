//! The labels and taints that a file gives to nodes. Those from elsewhere are left alone.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use settle_core::{Json, Result, cluster_file::Taint, kinds};
use settle_kube::{Client, Health, Resource, drain};

/// What was last given to the node.
const REGISTERED: &str = "kubesettle.dev/registered";

pub(crate) struct LabelsAndTaints(Value);

impl LabelsAndTaints {
    pub(crate) fn new(labels: &BTreeMap<String, String>, taints: &[Taint]) -> Self {
        Self(json!({"labels": labels, "taints": taints}))
    }

    /// As settings for the planner: for each, whether all `nodes` have it as the file does.
    pub(crate) fn seen_on(&self, nodes: &[&Value]) -> BTreeMap<String, Value> {
        let has_labels = |node: &&Value| {
            registered(node)["labels"] == self.0["labels"]
                && self.0["labels"].fields().all(|(key, value)| node.label(key) == value.as_str())
        };
        let has_taints = |node: &&Value| {
            let has = |taint: &Value| {
                node["spec"]["taints"]
                    .items()
                    .iter()
                    .any(|other| is_same(taint, other) && taint["value"].text() == other["value"].text())
            };
            registered(node)["taints"] == self.0["taints"] && self.0["taints"].items().iter().all(has)
        };
        let is_open = !nodes.iter().any(|node| drain::is_cordoned_by_us(node));
        [
            ("labels", nodes.iter().all(has_labels)),
            ("taints", nodes.iter().all(has_taints)),
            ("schedulable", is_open),
        ]
        .map(|(name, holds)| (name.into(), holds.into()))
        .into()
    }

    /// The merge patch that gives them to `node`, which is `Null` for a new one.
    pub(crate) fn patch(&self, node: &Value) -> Value {
        let earlier = registered(node);
        let removed = earlier["labels"].fields().map(|(key, _)| (key.clone(), Value::Null));
        let labels: Value = removed
            .chain(self.0["labels"].fields().map(|(key, value)| (key.clone(), value.clone())))
            .collect();
        let is_ours = |taint: &Value| {
            earlier["taints"]
                .items()
                .iter()
                .chain(self.0["taints"].items())
                .any(|other| is_same(taint, other))
        };
        let taints: Value = node["spec"]["taints"]
            .items()
            .iter()
            .filter(|taint| !is_ours(taint))
            .chain(self.0["taints"].items())
            .cloned()
            .collect();
        json!({
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels, "annotations": {REGISTERED: self.0.to_string()}},
            "spec": {"taints": taints},
        })
    }

    /// Gives them to the node of this name, and uncordons it if we had cordoned it.
    pub(crate) async fn give_to(&self, client: &Client, name: &str) -> Result<()> {
        while let Some(node) = get(client, name).await? {
            match client.patch(&Resource::v1(kinds::NODE), &node, self.patch(&node)).await {
                Ok(_) => return drain::uncordon(client, &node).await,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error.while_trying_to(&format!("change node {name}"))),
            }
        }
        Ok(())
    }
}

fn registered(node: &Value) -> Value {
    node.annotation(REGISTERED)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_else(|| json!({"labels": {}, "taints": []}))
}

fn is_same(taint: &Value, other: &Value) -> bool {
    taint["key"] == other["key"] && taint["effect"] == other["effect"]
}

pub(crate) fn kubelet_version(node: &Value) -> Option<settle_core::lifecycle::Version> {
    settle_core::lifecycle::Version::parse(node["status"]["nodeInfo"]["kubeletVersion"].text())
}

pub(crate) async fn get(client: &Client, name: &str) -> Result<Option<Value>> {
    client
        .get(&Resource::v1(kinds::NODE), "", name)
        .await
        .map_err(|error| error.while_trying_to(&format!("read node {name}")))
}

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

/// Waits until the node of this name exists and `holds`.
pub(crate) async fn until(client: &Client, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    let mut backoff = settle_kube::retry::Backoff::default();
    loop {
        match get(client, name).await?.filter(&holds) {
            Some(node) => return Ok(node),
            None => tokio::time::sleep(backoff.pause()).await,
        }
    }
}

/// The nodes that `selector` selects, or the outage that keeps them from being seen.
pub(crate) async fn list(client: &Client, selector: &str) -> Result<Result<Vec<Value>, String>> {
    const LIST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);
    let outage = |why: &str| Ok(Err(format!("the API server at {} is not ready: {why}", client.server())));
    if let Health::Unreachable(why) | Health::Unready(why) = client.probe().await {
        return outage(&why);
    }
    match tokio::time::timeout(
        LIST_TIMEOUT,
        client.list(&Resource::v1(kinds::NODE).in_namespace("").with_labels(selector)),
    )
    .await
    {
        Ok(nodes) => nodes.map(Ok).map_err(|error| error.while_trying_to("list the nodes")),
        Err(_) => outage("no answer"),
    }
}
