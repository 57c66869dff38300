//! Creates, upgrades and deletes the Node objects of a local cluster's pools. [`crate::local::nodes`] puts a
//! kubelet behind each of them.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{
    Json, Result,
    cluster_file::{ClusterFile, Pool, merge},
    event::Reporter,
    kinds,
    lifecycle::{ClusterPart, Version},
};
use settle_kube::{Client, Resource, drain::drain};
use tokio::time::Instant;

use crate::{labels_and_taints::LabelsAndTaints, node_objects};

/// The label on a Node that names its pool.
pub(super) const POOL_LABEL: &str = "kubesettle.dev/pool";
/// The annotation on a Node that says which version its kubelet should have.
pub(super) const KUBELET_VERSION: &str = "kubesettle.dev/kubelet-version";
/// How many Node objects are written at once.
const MAX_CONCURRENT_WRITES: usize = 32;

/// Returns the pools of the file. A file that lists none gets one pool of one node.
pub(super) fn of(file: &ClusterFile) -> Vec<Pool> {
    file.spec.pools.clone().unwrap_or_else(|| vec![Pool { name: "node".into(), ..Pool::default() }])
}

fn labels_and_taints(pool: &Pool) -> LabelsAndTaints {
    LabelsAndTaints::new(&pool.labels.clone().unwrap_or_default(), pool.taints.as_deref().unwrap_or_default())
}

/// Returns the names of a pool's nodes, which are numbered from 1.
pub(super) fn names(pool: &Pool) -> Vec<String> {
    (1..=pool.count()).map(|index| format!("{}-{index}", pool.name)).collect()
}

/// Describes a pool to the planner as the file wants it.
pub(super) fn wanted(pool: &Pool, version: Version) -> ClusterPart {
    let mut settings = labels_and_taints(pool).compare_with(&[]);
    settings.extend([("count".into(), pool.count().into()), ("names".into(), true.into())]);
    ClusterPart { name: pool.name.clone(), version: Some(version), settings, ..ClusterPart::default() }
}

/// Describes to the planner the pools that the Node objects in `all` make up. A pool that is `wanted` with no
/// nodes counts as present, although no Node shows it.
pub(super) fn seen(wanted: &[Pool], all: &[Value]) -> Vec<ClusterPart> {
    let mut pools: BTreeMap<&str, Vec<&Value>> =
        wanted.iter().filter(|pool| pool.count() == 0).map(|pool| (pool.name.as_str(), Vec::new())).collect();
    for node in all {
        pools.entry(node.label(POOL_LABEL).unwrap_or_default()).or_default().push(node);
    }
    let part = |(name, members): (&str, Vec<&Value>)| {
        let pool = wanted.iter().find(|pool| pool.name == name).cloned().unwrap_or_default();
        let mut settings = labels_and_taints(&pool).compare_with(&members);
        let names = names(&pool);
        let are_named = members.len() != names.len()
            || members.iter().all(|node| names.iter().any(|name| name == node.name()));
        settings.extend([("count".into(), members.len().into()), ("names".into(), are_named.into())]);
        let version =
            members.iter().filter_map(|node| Version::parse(node.annotation(KUBELET_VERSION)?)).min();
        ClusterPart { name: name.into(), version, settings, ..ClusterPart::default() }
    };
    pools.into_iter().map(part).collect()
}

/// One change to the Node objects of one pool.
pub(super) struct PoolOperation<'a> {
    pub(super) client: &'a Client,
    /// The pool's Node objects as they were last observed.
    pub(super) members: Vec<Value>,
    /// The version that new and upgraded nodes get.
    pub(super) version: &'a str,
    pub(super) deadline: Instant,
    pub(super) reporter: &'a Reporter,
}

impl PoolOperation<'_> {
    /// Gives the pool's existing Nodes its labels and taints, and creates the missing ones. `extra_fields`
    /// returns further fields for the nth Node that is created.
    pub(super) async fn fill(&self, pool: &Pool, extra_fields: impl Fn(usize) -> Value) -> Result<()> {
        let (present, missing): (Vec<String>, Vec<String>) =
            names(pool).into_iter().partition(|name| self.members.iter().any(|node| node.name() == name));
        let labels_and_taints = labels_and_taints(pool);
        let changes: Vec<_> =
            present.iter().map(|name| labels_and_taints.apply_to(self.client, name)).collect();
        stream::iter(changes).buffer_unordered(MAX_CONCURRENT_WRITES).try_collect::<()>().await?;
        let creations: Vec<_> = missing
            .iter()
            .enumerate()
            .map(|(index, name)| self.create(pool, name, extra_fields(index)))
            .collect();
        stream::iter(creations).buffer_unordered(MAX_CONCURRENT_WRITES).try_collect().await
    }

    /// Returns the members that `pool` no longer includes. If the pool has left the file, that is all of
    /// them.
    pub(super) fn surplus(&self, pool: Option<&Pool>) -> Vec<Value> {
        let names = pool.map(names).unwrap_or_default();
        self.members.iter().filter(|node| !names.iter().any(|name| name == node.name())).cloned().collect()
    }

    /// Drains these nodes and deletes their Node objects.
    pub(super) async fn remove(&self, surplus: &[Value]) -> Result<()> {
        drain(self.client, surplus, self.deadline, self.reporter).await?;
        for node in surplus {
            node_objects::delete(self.client, node).await?;
        }
        Ok(())
    }

    /// Annotates a Node with the new version, which makes its kubelet restart at that version. The node keeps
    /// its pods.
    pub(super) async fn begin_upgrade(&self, node: &Value) -> Result<()> {
        node_objects::annotate(self.client, node, KUBELET_VERSION, Some(self.version.into())).await
    }

    /// Waits until the node's kubelet reports the new version.
    pub(super) async fn until_upgraded(&self, node: &Value) -> Result<()> {
        let is_upgraded = |node: &Value| node_objects::kubelet_version(node) == Version::parse(self.version);
        node_objects::until(self.client, node.name(), is_upgraded).await.map(drop)
    }

    /// Creates one Node of the pool. It is not an error if the Node exists already.
    async fn create(&self, pool: &Pool, name: &str, extra_fields: Value) -> Result<()> {
        let mut node = json!({
            "metadata": {
                "name": name,
                "labels": {
                    "kubernetes.io/hostname": name,
                    "kubernetes.io/os": "linux",
                    "kubernetes.io/arch": "amd64",
                    POOL_LABEL: pool.name,
                },
                "annotations": {KUBELET_VERSION: self.version},
            },
        });
        merge(&mut node, &extra_fields);
        merge(&mut node, &labels_and_taints(pool).patch(&Value::Null));
        match self.client.create(&Resource::v1(kinds::NODE), &node).await {
            Err(error) if error.code() != Some(409) => {
                Err(error.while_trying_to(&format!("register node {name}")))
            }
            _ => Ok(()),
        }
    }
}
