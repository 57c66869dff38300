//! The Node objects of a local cluster's pools. The [`super::simulator`] brings them to life.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{Error, Json, Result, cluster_file::Pool, event::Reporter, text::count};
use settle_kube::{Client, Resource, retry::Backoff};

/// `true` on every simulated node.
pub const SIMULATED_LABEL: &str = "kubesettle.dev/simulated";
const POOL_LABEL: &str = "kubesettle.dev/pool";
/// The labels and taints that the node was registered with.
const REGISTERED: &str = "kubesettle.dev/registered";

pub(super) fn default_pools() -> Vec<Pool> {
    vec![Pool { name: "node".into(), count: 1, labels: [].into(), taints: Vec::new() }]
}

/// Makes every node of the pools exist with its labels and taints.
pub(super) async fn register(client: &Client, pools: &[Pool], reporter: &Reporter) -> Result<()> {
    let resource = Resource::v1(("", "Node"));
    let wanted: Vec<Value> =
        pools.iter().flat_map(|pool| (1..=pool.count).map(|index| node(pool, index))).collect();
    let live = client.list(&resource.within("").labelled(POOL_LABEL)).await;
    let live = live.map_err(|error| error.while_trying_to("list the nodes"))?;

    if let Some(extra) = live.iter().find(|node| !wanted.iter().any(|other| other.name() == node.name())) {
        return Err(Error::input(format!(
            "node {} is in no pool of the file, and Settle does not remove nodes",
            extra.name()
        ))
        .hint("delete it with kubectl, or start afresh with `settle down`"));
    }
    let is_current = |node: &Value| {
        let same = |other: &&Value| {
            other.name() == node.name() && other.annotation(REGISTERED) == node.annotation(REGISTERED)
        };
        live.iter().find(same).is_some_and(|other| {
            node["metadata"]["labels"].fields().all(|(key, value)| other.label(key) == value.as_str())
                && node["spec"]["taints"].items().iter().all(|taint| has_taint(other, taint))
        })
    };
    let writes: Vec<_> =
        wanted.iter().filter(|node| !is_current(node)).map(|node| client.apply(&resource, node)).collect();
    if !writes.is_empty() {
        reporter.note(format!("registering {}", count(writes.len(), "simulated node")));
    }
    let written = stream::iter(writes).buffer_unordered(32).try_collect::<Vec<_>>().await;
    written.map_err(|error| error.while_trying_to("register a node"))?;
    Ok(())
}

fn has_taint(node: &Value, taint: &Value) -> bool {
    node["spec"]["taints"]
        .items()
        .iter()
        .any(|other| other["key"] == taint["key"] && other["effect"] == taint["effect"])
}

fn node(pool: &Pool, index: u16) -> Value {
    let name = format!("{}-{index}", pool.name);
    let mut labels =
        json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
    let ours = [(SIMULATED_LABEL, "true"), (POOL_LABEL, &pool.name)];
    for (key, value) in pool.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(ours) {
        labels[key] = value.into();
    }
    let registered = json!({"labels": pool.labels, "taints": pool.taints}).to_string();
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": {REGISTERED: registered}},
        "spec": {"taints": pool.taints},
    })
}

/// No pod can be created until the controller manager has made the default service account.
pub(super) async fn controllers_at_work(client: &Client) -> Result<()> {
    let account = Resource::v1(("", "ServiceAccount")).within("default").named("default");
    while !client.any(&account).await.map_err(|error| error.while_trying_to("list service accounts"))? {
        tokio::time::sleep(Backoff::default().pause()).await;
    }
    Ok(())
}
