//! Takes back the status that a node left behind when it stopped.
//!
//! After a power cut, etcd still says that the node and its pods are ready, and Kubernetes takes most of a minute to
//! doubt it. So Settle marks them as not ready before the node starts again. Any "ready" that is read afterwards has
//! been written by the new kubelet.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use settle_core::{Json, Result, kinds};
use settle_kube::{ApiError, Client, Resource, retry::Backoff};

use super::addresses::Slot;

const IN_FLIGHT: usize = 16;

/// The node's kubelet must not be running.
pub(super) async fn withdraw(client: &Client, node: &Value, slot: Slot) -> Result<()> {
    // kube-proxy starts before the kubelet, and would wait for it to report the address.
    let addresses = json!([{"type": "InternalIP", "address": slot.address()}]);
    let status = json!({"conditions": [false_condition(client, "Ready")], "addresses": addresses});
    let marked = client.patch_status(&Resource::v1(kinds::NODE), node, status).await;
    marked.map_err(|error| error.while_trying_to(&format!("mark node {} as stopped", node.name())))?;
    withdraw_pods(client, node.name()).await.map(drop)
}

/// A drain leaves the pods of DaemonSets, and Kubernetes counts them as ready for a minute after their node has gone.
pub(super) async fn delete_pods_of(client: &Client, node: &str) -> Result<()> {
    let pods = withdraw_pods(client, node).await?;
    until_controllers_agree(client).await?;
    for pod in &pods {
        let deleted = client.delete(&Resource::v1(kinds::POD), pod, Some(0)).await;
        deleted.map_err(|error| error.while_trying_to(&format!("delete pod {}", pod.name())))?;
    }
    Ok(())
}

/// Marks the node's pods as not ready, and returns them.
async fn withdraw_pods(client: &Client, node: &str) -> Result<Vec<Value>> {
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
    stream::iter(patches).buffer_unordered(IN_FLIGHT).try_collect::<()>().await.map_err(failed)?;
    Ok(on_the_node)
}

fn false_condition(client: &Client, kind: &str) -> Value {
    json!({
        "type": kind,
        "status": "False",
        "reason": "NodeStopped",
        "message": "the kubelet has not reported since the node was stopped",
        "lastTransitionTime": format!("{:.0}", client.now()),
    })
}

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

/// Waits until no workload and no EndpointSlice counts a pod as ready that is not. Their controllers may have only
/// just started themselves.
pub(super) async fn until_controllers_agree(client: &Client) -> Result<()> {
    let mut backoff = Backoff::default();
    loop {
        let summaries = [kinds::DEPLOYMENT, kinds::REPLICA_SET, kinds::STATEFUL_SET, kinds::DAEMON_SET];
        let mut objects = Vec::new();
        for kind in summaries.into_iter().chain([kinds::ENDPOINT_SLICE, kinds::POD]) {
            let listed = client.list(&Resource::v1(kind).in_namespace("")).await;
            objects.extend(listed.map_err(|error| error.while_trying_to("look at the workloads"))?);
        }
        if !any_overstates(&objects) {
            return Ok(());
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}

/// Only a pod that is not ready makes its owner suspect, so a workload that nobody reconciles cannot block the start.
fn any_overstates(objects: &[Value]) -> bool {
    let by_uid: BTreeMap<&str, &Value> = objects.iter().map(|object| (object.uid(), object)).collect();
    let owner = |object: &Value| by_uid.get(object.controller()?["uid"].text()).copied();
    let (mut ready_pods, mut suspects, mut unready_pods) =
        (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for pod in objects.iter().filter(|object| object["kind"] == "Pod") {
        // A Deployment's pods belong to it by way of a ReplicaSet.
        let workloads = [owner(pod), owner(pod).and_then(owner)].into_iter().flatten().map(Value::uid);
        if pod.true_condition("Ready").is_some() {
            workloads.for_each(|uid| *ready_pods.entry(uid).or_insert(0) += 1);
        } else {
            suspects.extend(workloads);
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
        (suspects.contains(object.uid()) && claimed > ready_pods.get(object.uid()).copied().unwrap_or(0))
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
