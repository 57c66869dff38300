//! Finds out whether a HorizontalPodAutoscaler decides how many replicas a workload has.

use serde_json::Value;
use settle_core::{Json, Object, ObjectId};

use crate::{client::Client, resource::Resource};

const AUTOSCALER: (&str, &str) = ("autoscaling", "HorizontalPodAutoscaler");
/// KEDA makes a HorizontalPodAutoscaler for each of these.
const SCALED_OBJECT: (&str, &str) = ("keda.sh", "ScaledObject");

/// What a run itself does to autoscalers. That counts already, whichever of the workload and its autoscaler comes first.
#[derive(Default)]
pub struct Autoscalers {
    /// The autoscalers in the input.
    planned: Vec<Value>,
    /// The autoscalers that the run applies or prunes, whose live state therefore says nothing.
    superseded: Vec<ObjectId>,
}

impl Autoscalers {
    pub fn of_run(objects: &[Object], to_prune: &[ObjectId]) -> Self {
        let is_autoscaler = |id: &&ObjectId| matches!(id.kind.pair(), AUTOSCALER | SCALED_OBJECT);
        let planned = objects.iter().filter(|object| is_autoscaler(&&object.id));
        let ids = objects.iter().map(|object| &object.id).chain(to_prune);
        Self {
            planned: planned.map(|object| object.body.clone()).collect(),
            superseded: ids.filter(is_autoscaler).cloned().collect(),
        }
    }

    /// Returns true if an autoscaler sets the replicas of `live`. The server is asked only if their number differs from
    /// that in the manifest `body`.
    pub(crate) async fn scale(&self, client: &Client, body: &Value, live: &Value) -> bool {
        let wanted = &body["spec"]["replicas"];
        let current = &live["spec"]["replicas"];
        // An autoscaler does nothing at zero replicas, so the manifest decides when to go to zero and when to come back.
        if current.is_null() || wanted == current || *wanted == 0 || *current == 0 {
            return false;
        }
        if self.planned.iter().any(|autoscaler| targets(autoscaler, live)) {
            return true;
        }
        let Ok(autoscalers) = client.list(&Resource::v1(AUTOSCALER).in_namespace(live.namespace())).await
        else {
            // This user may not list autoscalers, but `managedFields` shows whether one has scaled the object.
            let is_from_autoscaler = |entry: &Value| {
                entry["subresource"] == "scale" && entry["manager"] == "kube-controller-manager"
            };
            return live["metadata"]["managedFields"].items().iter().any(is_from_autoscaler);
        };
        let mut staying =
            autoscalers.iter().filter(|autoscaler| !self.superseded.contains(&ObjectId::of(autoscaler)));
        staying.any(|autoscaler| targets(autoscaler, live))
    }
}

fn targets(autoscaler: &Value, workload: &Value) -> bool {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    autoscaler.namespace() == workload.namespace()
        && target["name"] == workload.name()
        && workload["kind"] == target["kind"].as_str().unwrap_or("Deployment")
}
