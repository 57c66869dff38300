//! Keeps the labels and taints of a node as the cluster file has them. Labels and taints that others have
//! added are left alone.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use settle_core::{Json, Result, cluster_file::Taint, kinds};
use settle_kube::{Client, Resource, drain};

use crate::node_objects;

/// The annotation that records the labels and taints which Settle last gave to a node, so that those which
/// leave the file can be removed.
const LAST_APPLIED: &str = "kubesettle.dev/registered";

/// The labels and taints that the file asks for on a node, in the form in which [`LAST_APPLIED`] records
/// them.
pub(crate) struct LabelsAndTaints(Value);

impl LabelsAndTaints {
    pub(crate) fn new(labels: &BTreeMap<String, String>, taints: &[Taint]) -> Self {
        Self(json!({"labels": labels, "taints": taints}))
    }

    /// Returns three settings for the planner. `labels` and `taints` are true if all `nodes` have them as
    /// wanted, and `schedulable` is true if Settle has left none of the nodes cordoned.
    pub(crate) fn compare_with(&self, nodes: &[&Value]) -> BTreeMap<String, Value> {
        let has_labels = |node: &&Value| {
            last_applied(node)["labels"] == self.0["labels"]
                && self.0["labels"].fields().all(|(key, value)| node.label(key) == value.as_str())
        };
        let has_taints = |node: &&Value| {
            let has = |taint: &Value| {
                node["spec"]["taints"].items().iter().any(|other| {
                    is_same_taint(taint, other) && taint["value"].text() == other["value"].text()
                })
            };
            last_applied(node)["taints"] == self.0["taints"] && self.0["taints"].items().iter().all(has)
        };
        let is_schedulable = !nodes.iter().any(|node| drain::is_cordoned_by_us(node));
        [
            ("labels", nodes.iter().all(has_labels)),
            ("taints", nodes.iter().all(has_taints)),
            ("schedulable", is_schedulable),
        ]
        .map(|(name, holds)| (name.into(), holds.into()))
        .into()
    }

    /// Returns the merge patch that gives `node` these labels and taints, and removes those that Settle gave
    /// it earlier. For a node that is yet to be created, pass `Null`.
    pub(crate) fn patch(&self, node: &Value) -> Value {
        let earlier = last_applied(node);
        let removed = earlier["labels"].fields().map(|(key, _)| (key.clone(), Value::Null));
        let labels: Value = removed
            .chain(self.0["labels"].fields().map(|(key, value)| (key.clone(), value.clone())))
            .collect();
        let is_ours = |taint: &Value| {
            earlier["taints"]
                .items()
                .iter()
                .chain(self.0["taints"].items())
                .any(|other| is_same_taint(taint, other))
        };
        let taints: Value = node["spec"]["taints"]
            .items()
            .iter()
            .filter(|taint| !is_ours(taint))
            .chain(self.0["taints"].items())
            .cloned()
            .collect();
        json!({
            "metadata": {
                "resourceVersion": node["metadata"]["resourceVersion"],
                "labels": labels,
                "annotations": {LAST_APPLIED: self.0.to_string()},
            },
            "spec": {"taints": taints},
        })
    }

    /// Patches the node of this name, if it exists, and uncordons it if Settle had cordoned it. The patch is
    /// repeated after a conflict.
    pub(crate) async fn apply_to(&self, client: &Client, name: &str) -> Result<()> {
        while let Some(node) = node_objects::get(client, name).await? {
            match client.patch(&Resource::v1(kinds::NODE), &node, self.patch(&node)).await {
                Ok(_) => return drain::uncordon(client, &node).await,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error.while_trying_to(&format!("change node {name}"))),
            }
        }
        Ok(())
    }
}

/// Returns the labels and taints that Settle last gave to `node`, which are empty if it never has.
fn last_applied(node: &Value) -> Value {
    node.annotation(LAST_APPLIED)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_else(|| json!({"labels": {}, "taints": []}))
}

/// Returns true if two taints have the same key and effect, which is how Kubernetes identifies a taint.
fn is_same_taint(taint: &Value, other: &Value) -> bool {
    taint["key"] == other["key"] && taint["effect"] == other["effect"]
}
