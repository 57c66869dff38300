//! Clears the stale status that a node leaves behind when it stops.
//!
//! After a power cut, etcd still says that the node and its pods are ready, and Kubernetes takes most of a
//! minute to notice otherwise. So Settle marks them as not ready before the node starts again. Any "ready"
//! that is read afterwards was written by the new kubelet.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{Json, Result, kinds};
use settle_kube::{ApiError, Backoff, Client, Resource};

use super::addresses::Slot;

/// How many pods are patched at once.
const MAX_CONCURRENT_WRITES: usize = 16;

/// Marks a node and its pods as not ready, and sets the node's address. The node's kubelet must not be
/// running.
pub(super) async fn mark_not_ready(client: &Client, node: &Value, slot: Slot) -> Result<()> {
    // kube-proxy starts before the kubelet, and would wait for it to report the address.
    let addresses = json!([{"type": "InternalIP", "address": slot.address()}]);
    let status = json!({"conditions": [false_condition(client, "Ready")], "addresses": addresses});
    let marked = client.patch_status(&Resource::v1(kinds::NODE), node, status).await;
    marked.map_err(|error| error.while_trying_to(&format!("mark node {} as stopped", node.name())))?;
    mark_pods_not_ready(client, node.name()).await.map(drop)
}

/// Deletes the pods that are left on a removed node. A drain leaves the pods of DaemonSets, and Kubernetes
/// would count them as ready for another minute.
pub(super) async fn delete_pods_of(client: &Client, node: &str) -> Result<()> {
    let pods = mark_pods_not_ready(client, node).await?;
    until_controllers_agree(client).await?;
    for pod in &pods {
        let deleted = client.delete(&Resource::v1(kinds::POD), pod, Some(0)).await;
        deleted.map_err(|error| error.while_trying_to(&format!("delete pod {}", pod.name())))?;
    }
    Ok(())
}

/// Marks the node's pods as not ready, and returns them.
async fn mark_pods_not_ready(client: &Client, node: &str) -> Result<Vec<Value>> {
    let failed = |error: ApiError| error.while_trying_to(&format!("mark the pods of node {node} as stopped"));
    let pods = Resource::v1(kinds::POD);
    let on_the_node = client
        .list(&pods.in_namespace("").with_fields(format!("spec.nodeName={node}")))
        .await
        .map_err(failed)?;
    let status =
        json!({"conditions": [false_condition(client, "Ready"), false_condition(client, "ContainersReady")]});
    let ready = on_the_node.iter().filter(|pod| pod.true_condition("Ready").is_some());
    let patches: Vec<_> = ready.map(|pod| patch_unless_gone(client, &pods, pod, status.clone())).collect();
    stream::iter(patches)
        .buffer_unordered(MAX_CONCURRENT_WRITES)
        .try_collect::<()>()
        .await
        .map_err(failed)?;
    Ok(on_the_node)
}

/// Returns a false condition of this type, with the reason that the node was stopped.
fn false_condition(client: &Client, kind: &str) -> Value {
    json!({
        "type": kind,
        "status": "False",
        "reason": "NodeStopped",
        "message": "the kubelet has not reported since the node was stopped",
        "lastTransitionTime": format!("{:.0}", client.now()),
    })
}

/// Patches a pod's status. It is not an error if the pod has been deleted or replaced in the meantime.
async fn patch_unless_gone(
    client: &Client,
    pods: &Resource,
    pod: &Value,
    status: Value,
) -> Result<(), ApiError> {
    match client.patch_status(pods, pod, status).await {
        Err(error) if !matches!(error.code(), Some(404 | 409 | 422)) => Err(error),
        _ => Ok(()),
    }
}

/// Waits until no workload and no EndpointSlice still counts a pod as ready that is not. Their controllers
/// may have only just started themselves.
pub(super) async fn until_controllers_agree(client: &Client) -> Result<()> {
    let mut backoff = Backoff::default();
    loop {
        let workloads = [kinds::DEPLOYMENT, kinds::REPLICA_SET, kinds::STATEFUL_SET, kinds::DAEMON_SET];
        let mut objects = Vec::new();
        for kind in workloads.into_iter().chain([kinds::ENDPOINT_SLICE, kinds::POD]) {
            let listed = client.list(&Resource::v1(kind).in_namespace("")).await;
            objects.extend(listed.map_err(|error| error.while_trying_to("look at the workloads"))?);
        }
        if !any_overstates(&objects) {
            return Ok(());
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}

/// Returns true if a workload or an EndpointSlice among `objects` claims more ready pods than there are. Only
/// a workload that has a pod which is not ready is checked, so one that no controller reconciles cannot block
/// the start.
fn any_overstates(objects: &[Value]) -> bool {
    let by_uid: BTreeMap<&str, &Value> = objects.iter().map(|object| (object.uid(), object)).collect();
    let owner = |object: &Value| by_uid.get(object.controller()?["uid"].text()).copied();
    let mut ready_pods = BTreeMap::new();
    let mut owners_of_unready_pods = BTreeSet::new();
    let mut unready_pods = BTreeSet::new();
    for pod in objects.iter().filter(|object| object["kind"] == "Pod") {
        // A Deployment's pods belong to it by way of a ReplicaSet.
        let workloads = [owner(pod), owner(pod).and_then(owner)].into_iter().flatten().map(Value::uid);
        if pod.true_condition("Ready").is_some() {
            for uid in workloads {
                *ready_pods.entry(uid).or_insert(0) += 1;
            }
        } else {
            owners_of_unready_pods.extend(workloads);
            unready_pods.insert(pod.uid());
        }
    }
    let overstates = |object: &Value| {
        let status = &object["status"];
        let claimed = status["readyReplicas"].int().max(status["numberReady"].int());
        let is_managed =
            object.label("endpointslice.kubernetes.io/managed-by") == Some("endpointslice-controller.k8s.io");
        let serves_an_unready_pod = |endpoint: &Value| {
            endpoint["conditions"]["serving"] == true
                && unready_pods.contains(endpoint["targetRef"]["uid"].text())
        };
        (owners_of_unready_pods.contains(object.uid())
            && claimed > ready_pods.get(object.uid()).copied().unwrap_or(0))
            || (is_managed && object["endpoints"].items().iter().any(serves_an_unready_pod))
    };
    objects.iter().any(overstates)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(kind: &str, uid: &str, owner: &str, status: Value) -> Value {
        let owners = json!([{"uid": owner, "controller": true}]);
        json!({"kind": kind, "metadata": {"uid": uid, "ownerReferences": owners}, "status": status})
    }

    #[test]
    fn a_deployment_must_catch_up_with_its_pods_and_not_only_its_replica_set() {
        let with_claims = |deployment: i64, replica_set: i64| {
            let pod = |uid, ready| {
                object("Pod", uid, "set", json!({"conditions": [{"type": "Ready", "status": ready}]}))
            };
            any_overstates(&[
                object("Deployment", "web", "", json!({"readyReplicas": deployment})),
                object("ReplicaSet", "set", "web", json!({"readyReplicas": replica_set})),
                pod("a", "True"),
                pod("b", "False"),
            ])
        };
        assert_eq!([with_claims(2, 2), with_claims(2, 1), with_claims(1, 1)], [true, true, false]);
    }
}
