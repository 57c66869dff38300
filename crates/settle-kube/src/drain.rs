//! Cordons nodes and evicts their pods, as `kubectl drain` does. Disruption budgets are respected.

use std::time::Duration;

use serde_json::{Value, json};
use settle_core::{Class, Error, Json, ObjectId, Result, event::Reporter, kinds};
use tokio::time::{Instant, sleep};

use crate::{client::Client, resource::Resource, retry};

/// The annotation on a node that Settle has cordoned. Settle never uncordons a node without it.
const CORDONED_ANNOTATION: &str = "kubesettle.dev/cordoned";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn is_cordoned_by_us(node: &Value) -> bool {
    node.annotation(CORDONED_ANNOTATION).is_some()
}

/// Lets pods be scheduled on a node again, unless someone other than Settle has cordoned it.
pub async fn uncordon(client: &Client, node: &Value) -> Result<()> {
    if !is_cordoned_by_us(node) {
        return Ok(());
    }
    let patch =
        json!({"metadata": {"annotations": {CORDONED_ANNOTATION: null}}, "spec": {"unschedulable": null}});
    patch_node(client, node, patch).await
}

/// Returns the pods on the nodes with these names that a drain would end for good, because they are unfinished and
/// have no controller.
pub async fn pods_without_controller(client: &Client, nodes: &[String]) -> Result<Vec<ObjectId>> {
    if nodes.is_empty() {
        return Ok(Vec::new());
    }
    let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
    let pods = list_pods(client, unfinished.into()).await?;
    let is_lost = |pod: &&Value| {
        nodes.iter().any(|node| pod["spec"]["nodeName"] == **node)
            && pod.controller().is_none()
            && !is_static(pod)
            && !pod.is_terminating()
    };
    Ok(pods.iter().filter(is_lost).map(ObjectId::of).collect())
}

/// Cordons all the nodes first, so that no pod has to move twice, and then empties them one after another.
pub async fn drain(client: &Client, nodes: &[Value], deadline: Instant, reporter: &Reporter) -> Result<()> {
    for node in nodes.iter().filter(|node| node["spec"]["unschedulable"] != true) {
        let patch = json!({"metadata": {"annotations": {CORDONED_ANNOTATION: "true"}}, "spec": {"unschedulable": true}});
        patch_node(client, node, patch).await?;
    }
    for node in nodes {
        reporter.note(format!("draining node {}", node.name()));
        let mut last_reported = String::new();
        while let Some(obstacle) = evict_pods(client, node).await? {
            // This gives up just before the run's own deadline, so that the error can name the obstacle.
            if Instant::now() + POLL_INTERVAL * 2 > deadline {
                let message = format!("node {} was not drained by the deadline: {obstacle}", node.name());
                return Err(Error::new(Class::NotReady, message)
                    .hint("it stays cordoned, and `settle up` goes on from here"));
            }
            if obstacle != last_reported {
                reporter.note(&obstacle);
                last_reported = obstacle;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

async fn patch_node(client: &Client, node: &Value, patch: Value) -> Result<()> {
    match client.patch(&Resource::v1(kinds::NODE), node, patch).await {
        Ok(_) => Ok(()),
        Err(error) => Err(error.while_trying_to(&format!("change node {}", node.name()))),
    }
}

async fn list_pods(client: &Client, field_selector: String) -> Result<Vec<Value>> {
    let query = Resource::v1(kinds::POD).in_namespace("").with_fields(field_selector);
    client.list(&query).await.map_err(|error| error.while_trying_to("list the pods to evict"))
}

/// Tries once to evict each pod on the node. It returns why the node is not empty yet, or `None` if it is.
async fn evict_pods(client: &Client, node: &Value) -> Result<Option<String>> {
    let pods = list_pods(client, format!("spec.nodeName={}", node.name())).await?;
    let mut first_refusal = None;
    let mut first_stopping = None;
    for pod in pods.iter().filter(|pod| !may_stay(pod, node)) {
        let id = ObjectId::of(pod);
        let eviction = if pod.is_terminating() { Ok(()) } else { client.evict(pod).await };
        match eviction {
            Err(error)
                if matches!(error.code(), Some(401 | 403)) && !retry::is_unmet_prerequisite(&error) =>
            {
                return Err(error.while_trying_to(&format!("evict {id}")));
            }
            Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                first_refusal.get_or_insert(format!("{id} cannot go yet: {error}"));
            }
            _ => {
                first_stopping.get_or_insert(format!("{id} is stopping"));
            }
        }
    }
    Ok(first_refusal.or(first_stopping))
}

/// Returns true if the node counts as empty even with this pod on it.
fn may_stay(pod: &Value, node: &Value) -> bool {
    let is_daemon = pod.controller().is_some_and(|owner| owner["kind"] == "DaemonSet");
    // A node that is not ready has no kubelet to confirm that a pod has stopped.
    let is_stuck = pod.is_terminating() && node.true_condition("Ready").is_none();
    is_daemon || is_static(pod) || is_stuck
}

/// Returns true for the mirror of a pod that a kubelet runs from a file.
fn is_static(pod: &Value) -> bool {
    pod.annotation("kubernetes.io/config.mirror").is_some()
}
