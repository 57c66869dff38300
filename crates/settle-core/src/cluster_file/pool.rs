//! The node pools of a cluster file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::lenient::version;
use crate::lifecycle::Version;

/// A group of identical nodes. Only `aks` takes fields other than `name`, `count`, `labels` and `taints`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pool {
    pub name: String,
    /// The number of nodes. The default is 1.
    pub count: Option<u16>,
    /// Labels for each of its nodes.
    pub labels: Option<BTreeMap<String, String>>,
    /// Taints for each of its nodes.
    pub taints: Option<Vec<Taint>>,
    /// The size of its virtual machines, such as `Standard_D4ds_v5`.
    pub size: Option<String>,
    /// Lets the cluster autoscaler choose the number of nodes. Use it in place of `count`.
    pub autoscale: Option<Autoscale>,
    /// Whether the pool hosts AKS's system pods. If no pool says `System`, the first one without a mode does.
    pub mode: Option<Mode>,
    /// The availability zones to spread its nodes over.
    pub zones: Option<Vec<String>>,
    /// The size of each node's OS disk, in GB.
    #[serde(rename = "diskGB")]
    pub disk_gb: Option<u16>,
    /// The most pods that one node may run.
    pub max_pods: Option<u16>,
    /// How many extra nodes an upgrade may add, as a number or a percentage in quotes, such as `"1"` or `"33%"`.
    pub max_surge: Option<String>,
    /// The Kubernetes version of its nodes. The default is the cluster's.
    #[serde(default, deserialize_with = "version")]
    #[schemars(with = "Option<String>")]
    pub version: Option<Version>,
    /// Any other settings, which are merged into the `properties` of Azure's agent pool.
    #[serde(default)]
    pub properties: Map<String, Value>,
}

impl Pool {
    pub fn count(&self) -> u16 {
        self.count.unwrap_or(1)
    }
}

/// A taint on a node, which keeps away the pods that do not tolerate it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: TaintEffect,
}

/// What a taint does to the pods that do not tolerate it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// Whether an AKS pool hosts the system pods (`System`) or only yours (`User`).
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[serde(alias = "system")]
    System,
    #[serde(alias = "user")]
    User,
}

/// The least and the most nodes that the autoscaler may give a pool.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    pub min: u16,
    pub max: u16,
}
