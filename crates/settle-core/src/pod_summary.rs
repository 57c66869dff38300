//! The few facts about a pod that the verdict on its workload depends on.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    GroupKind, Json, kinds, pod_spec,
    restarts::{self, Restart},
};

/// The label by which a DaemonSet's pod names its template, and the annotation by which the DaemonSet names the current one.
const TEMPLATE_GENERATION_LABEL: &str = "pod-template-generation";
const TEMPLATE_GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";
const REVISION_LABEL: &str = "controller-revision-hash";

/// Two summaries of a pod differ only if a verdict could.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodSummary {
    /// The node that it runs on or is meant for, or an empty string.
    pub node: String,
    /// It has not ended, and is not being deleted.
    pub is_active: bool,
    /// It is active, and its `Ready` condition is true.
    pub is_ready: bool,
    /// When its `Ready` condition last changed.
    pub last_transition: Option<Timestamp>,
    pub restart: Option<Restart>,
    /// When the youngest of its running containers without a readiness probe started.
    pub unprobed_start: Option<Timestamp>,
    /// Names the template that a DaemonSet or a StatefulSet made it from.
    revision: String,
}

impl PodSummary {
    pub fn of(pod: &Value) -> Self {
        let has_ended = ["Succeeded", "Failed"].contains(&pod["status"]["phase"].text());
        let is_active = !has_ended && !pod.is_terminating();
        let revision = pod.label(TEMPLATE_GENERATION_LABEL).or(pod.label(REVISION_LABEL));
        Self {
            node: node_of(pod).into(),
            is_active,
            is_ready: is_active && pod.true_condition("Ready").is_some(),
            last_transition: pod.condition("Ready").and_then(|ready| ready["lastTransitionTime"].time()),
            restart: restarts::latest(pod),
            unprobed_start: unprobed_start(pod),
            revision: revision.unwrap_or_default().into(),
        }
    }

    /// Returns true if the pod is known to have the current template of a DaemonSet or a StatefulSet.
    pub fn is_current_in(&self, workload: &Value) -> bool {
        let current = match GroupKind::of(workload).pair() {
            kinds::DAEMON_SET => workload.annotation(TEMPLATE_GENERATION_ANNOTATION),
            _ => workload["status"]["updateRevision"].as_str(),
        };
        current == Some(&self.revision)
    }
}

/// Returns those containers of a pod spec that are meant to keep running and have no readiness probe. Kubernetes calls
/// such a container ready the moment that it starts.
pub fn unprobed_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    pod_spec::containers(spec).filter(|container| {
        container["readinessProbe"].is_null() && !pod_spec::is_plain_init_container(spec, &container["name"])
    })
}

fn unprobed_start(pod: &Value) -> Option<Timestamp> {
    let start_of = |container: &Value| {
        let status = pod_spec::container_statuses(pod).find(|status| status["name"] == container["name"])?;
        // On a simulated node there is no container, which even a user who may not read nodes can see here.
        status.get("containerID").and(status["state"]["running"]["startedAt"].time())
    };
    unprobed_containers(&pod["spec"]).filter_map(start_of).max()
}

/// Returns the node that a pod is bound to. Until a DaemonSet's pod is bound, its affinity names its node.
fn node_of(pod: &Value) -> &str {
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let pinned = &required["nodeSelectorTerms"][0]["matchFields"][0];
    match (pod["spec"]["nodeName"].as_str(), pinned["values"].items()) {
        (Some(node), _) => node,
        (None, [only]) if pinned["operator"] == "In" => only.text(),
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_container_that_keeps_running_without_a_probe_has_to_prove_itself() {
        let running = |name: &str, second: u8| json!({"name": name, "containerID": "id", "state": {"running": {"startedAt": format!("2025-01-01T00:00:0{second}Z")}}});
        let pod = json!({
            "spec": {
                "initContainers": [{"name": "sidecar", "restartPolicy": "Always"}, {"name": "init"}],
                "containers": [{"name": "probed", "readinessProbe": {"tcpSocket": {"port": 80}}}],
            },
            "status": {
                "initContainerStatuses": [running("sidecar", 1), running("init", 2)],
                "containerStatuses": [running("probed", 3)],
            },
        });
        assert_eq!(PodSummary::of(&pod).unprobed_start, "2025-01-01T00:00:01Z".parse().ok());
    }
}
