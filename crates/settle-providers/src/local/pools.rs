//! The Node objects of a local cluster's pools. The [`super::simulator`] or [`super::real`] brings them to life.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{
    Json, Result,
    cluster_file::{ClusterFile, Pool},
    event::Reporter,
    kinds,
    lifecycle::{Part, Version},
    simulated_nodes::SIMULATED_LABEL,
};
use settle_kube::{Client, Resource, drain::drain, retry::Backoff};
use tokio::time::Instant;

use super::real::Slot;
use crate::{labels_and_taints::LabelsAndTaints, node_objects};

/// `true` on every simulated node.
pub(super) const POOL_LABEL: &str = "kubesettle.dev/pool";
/// The version that the node's kubelet is to have.
pub(super) const KUBELET_VERSION: &str = "kubesettle.dev/kubelet-version";
const IN_FLIGHT: usize = 32;

/// Without any in the file, there is one pool of one node.
pub(super) fn of(file: &ClusterFile) -> Vec<Pool> {
    file.spec.pools.clone().unwrap_or_else(|| vec![Pool { name: "node".into(), ..Pool::default() }])
}

fn traits(pool: &Pool) -> LabelsAndTaints {
    LabelsAndTaints::new(&pool.labels.clone().unwrap_or_default(), pool.taints.as_deref().unwrap_or_default())
}

pub(super) fn names(pool: &Pool) -> Vec<String> {
    (1..=pool.count()).map(|index| format!("{}-{index}", pool.name)).collect()
}

pub(super) fn wanted(pool: &Pool, version: Version) -> Part {
    let mut settings = traits(pool).compare_with(&[]);
    settings.extend([("count".into(), pool.count().into()), ("names".into(), true.into())]);
    Part { name: pool.name.clone(), version: Some(version), settings, ..Part::default() }
}

/// A pool that is wanted empty is there without any node.
pub(super) fn seen(wanted: &[Pool], all: &[Value]) -> Vec<Part> {
    let mut pools: BTreeMap<&str, Vec<&Value>> =
        wanted.iter().filter(|pool| pool.count() == 0).map(|pool| (pool.name.as_str(), Vec::new())).collect();
    all.iter()
        .for_each(|node| pools.entry(node.label(POOL_LABEL).unwrap_or_default()).or_default().push(node));
    let part = |(name, members): (&str, Vec<&Value>)| {
        let pool = wanted.iter().find(|pool| pool.name == name).cloned().unwrap_or_default();
        let (mut settings, names) = (traits(&pool).compare_with(&members), names(&pool));
        let are_named = members.len() != names.len()
            || members.iter().all(|node| names.iter().any(|name| name == node.name()));
        settings.extend([("count".into(), members.len().into()), ("names".into(), are_named.into())]);
        let version =
            members.iter().filter_map(|node| Version::parse(node.annotation(KUBELET_VERSION)?)).min();
        Part { name: name.into(), version, settings, ..Part::default() }
    };
    pools.into_iter().map(part).collect()
}

/// Changes the nodes of one pool.
pub(super) struct PoolOperation<'a> {
    pub(super) client: &'a Client,
    /// Its nodes as they were observed.
    pub(super) members: Vec<Value>,
    /// For real nodes: the addresses that no node of the cluster has.
    pub(super) free_slots: Option<Vec<Slot>>,
    pub(super) version: &'a str,
    pub(super) deadline: Instant,
    pub(super) reporter: &'a Reporter,
}

impl PoolOperation<'_> {
    /// Creates the pool's missing Node objects, and gives all of them its labels and taints.
    pub(super) async fn fill(&self, pool: &Pool) -> Result<()> {
        let (present, missing): (Vec<String>, Vec<String>) =
            names(pool).into_iter().partition(|name| self.members.iter().any(|node| node.name() == name));
        let traits = traits(pool);
        let changes: Vec<_> = present.iter().map(|name| traits.apply_to(self.client, name)).collect();
        stream::iter(changes).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
        let creations: Vec<_> =
            missing.iter().enumerate().map(|(index, name)| self.create(pool, name, index)).collect();
        stream::iter(creations).buffer_unordered(IN_FLIGHT).try_collect().await
    }

    /// The nodes that the pool no longer has. Without a `pool`, that is all of them.
    pub(super) fn extra(&self, pool: Option<&Pool>) -> Vec<Value> {
        let names = pool.map(names).unwrap_or_default();
        self.members.iter().filter(|node| !names.iter().any(|name| name == node.name())).cloned().collect()
    }

    pub(super) async fn remove(&self, extra: &[Value]) -> Result<()> {
        drain(self.client, extra, self.deadline, self.reporter).await?;
        for node in extra {
            node_objects::delete(self.client, node).await?;
        }
        Ok(())
    }

    /// Asks for a kubelet of the new version. The node keeps its pods.
    pub(super) async fn begin_upgrade(&self, node: &Value) -> Result<()> {
        node_objects::annotate(self.client, node, KUBELET_VERSION, Some(self.version.into())).await
    }

    pub(super) async fn until_upgraded(&self, node: &Value) -> Result<()> {
        let is_upgraded = |node: &Value| node_objects::kubelet_version(node) == Version::parse(self.version);
        node_objects::until(self.client, node.name(), is_upgraded).await.map(drop)
    }

    /// `index` counts the nodes that this change creates.
    async fn create(&self, pool: &Pool, name: &str, index: usize) -> Result<()> {
        let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", POOL_LABEL: pool.name});
        let mut node = json!({"metadata": {"name": name, "labels": labels, "annotations": {KUBELET_VERSION: self.version}}});
        match &self.free_slots {
            Some(concurrency_limit) => {
                node["spec"]["podCIDR"] = concurrency_limit.get(index).map(|slot| slot.pod_network()).into()
            }
            None => node["metadata"]["labels"][SIMULATED_LABEL] = "true".into(),
        }
        settle_core::cluster_file::merge(&mut node, &traits(pool).patch(&Value::Null));
        match self.client.create(&Resource::v1(kinds::NODE), &node).await {
            Err(error) if error.code() != Some(409) => {
                Err(error.while_trying_to(&format!("register node {name}")))
            }
            _ => Ok(()),
        }
    }
}

/// No pod can be created until the controller manager has made the default service account.
pub(super) async fn controllers_at_work(client: &Client) -> Result<()> {
    let account = Resource::v1(("", "ServiceAccount")).in_namespace("default").named("default");
    while !client.any(&account).await.map_err(|error| error.while_trying_to("list service accounts"))? {
        tokio::time::sleep(Backoff::default().pause()).await;
    }
    Ok(())
}
