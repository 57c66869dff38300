//! Emptying nodes, as far as disruption budgets allow.

use std::time::Duration;

use serde_json::{Value, json};
use settle_core::{Class, Error, Json, ObjectId, Result, event::Reporter, kinds};
use tokio::time::{Instant, sleep};

use crate::{Client, Resource};

/// On a node that we have cordoned, and so may uncordon.
const CORDONED: &str = "kubesettle.dev/cordoned";
const POLL: Duration = Duration::from_millis(500);

pub fn is_cordoned_by_us(node: &Value) -> bool {
    node.annotation(CORDONED).is_some()
}

async fn set_cordon(client: &Client, node: &Value, value: Value) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {CORDONED: value.as_bool().map(|_| "true")}}, "spec": {"unschedulable": value}});
    let patched = client.patch(&Resource::v1(kinds::NODE), node, patch).await;
    patched.map(drop).map_err(|error| error.while_trying_to(&format!("change node {}", node.name())))
}

pub async fn uncordon(client: &Client, node: &Value) -> Result<()> {
    if is_cordoned_by_us(node) { set_cordon(client, node, Value::Null).await } else { Ok(()) }
}

/// Cordons them all, so that no pod moves twice, and then empties one after the other.
pub async fn drain(client: &Client, nodes: &[Value], deadline: Instant, reporter: &Reporter) -> Result<()> {
    for node in nodes.iter().filter(|node| node["spec"]["unschedulable"] != true) {
        set_cordon(client, node, true.into()).await?;
    }
    for node in nodes {
        reporter.note(format!("draining node {}", node.name()));
        let mut said = String::new();
        while let Some(obstacle) = evict_all(client, node).await? {
            if Instant::now() + POLL * 2 > deadline {
                return Err(Error::new(
                    Class::NotReady,
                    format!("node {} was not drained by the deadline: {obstacle}", node.name()),
                )
                .hint("it stays cordoned, and `settle up` goes on from here"));
            }
            if said != obstacle {
                reporter.note(&obstacle);
                said = obstacle;
            }
            sleep(POLL).await;
        }
    }
    Ok(())
}

/// Returns why the node is not empty yet.
async fn evict_all(client: &Client, node: &Value) -> Result<Option<String>> {
    let on_it =
        Resource::v1(kinds::POD).in_namespace("").with_fields(format!("spec.nodeName={}", node.name()));
    let pods = client.list(&on_it).await.map_err(|error| error.while_trying_to("list the pods to evict"))?;
    let stays = |pod: &Value| {
        pod.controller().is_some_and(|owner| owner["kind"] == "DaemonSet")
            || pod.annotation("kubernetes.io/config.mirror").is_some()
            // No kubelet will say that it has stopped.
            || (pod.is_terminating() && node.true_condition("Ready").is_none())
    };
    let (mut refusal, mut stopping) = (None, None);
    for pod in pods.iter().filter(|pod| !stays(pod)) {
        let id = ObjectId::of(pod);
        match if pod.is_terminating() { Ok(()) } else { client.evict(pod).await } {
            Err(error)
                if matches!(error.code(), Some(401 | 403))
                    && !crate::retry::is_unmet_prerequisite(&error) =>
            {
                return Err(error.while_trying_to(&format!("evict {id}")));
            }
            Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                refusal = refusal.or(Some(format!("{id} cannot go yet: {error}")))
            }
            _ => stopping = stopping.or(Some(format!("{id} is stopping"))),
        }
    }
    Ok(refusal.or(stopping))
}
