//! Recognises what is left of an object's earlier version after an update, where no generation shows it.

use serde_json::Value;

use crate::{GroupKind, Json, kinds, pod_spec};

/// A part of an object's status that an update has not changed, and that must not pass for the result of that update.
#[derive(Debug, Clone)]
pub enum Remnant {
    /// The whole status of a custom resource whose spec has changed.
    Status(Value),
    /// The ids of a Pod's containers whose images have changed. The kubelet keeps calling them ready while it stops them.
    Containers(Vec<String>),
    /// The pods of a ReplicaSet or a ReplicationController whose template has changed. Neither replaces its pods.
    Pods,
}

impl Remnant {
    /// Returns what the update from `before` to `after` has left, if anything.
    pub fn of(before: &Value, after: &Value) -> Option<Self> {
        let kind = GroupKind::of(after);
        match kind.pair() {
            _ if before.uid() != after.uid() => None,
            kinds::POD => {
                let containers =
                    pod_spec::containers(&before["spec"]).zip(pod_spec::containers(&after["spec"]));
                let changed: Vec<&Value> = containers
                    .filter(|(old, new)| old["image"] != new["image"])
                    .map(|(_, new)| &new["name"])
                    .collect();
                let is_outdated = |status: &&Value| {
                    changed.contains(&&status["name"]) && status["state"]["running"].is_object()
                };
                let outdated = pod_spec::container_statuses(after).filter(is_outdated);
                Some(Self::Containers(outdated.map(|status| status["containerID"].text().into()).collect()))
            }
            kinds::REPLICA_SET | ("", "ReplicationController") => {
                let has_new_template =
                    before["spec"]["template"]["spec"] != after["spec"]["template"]["spec"];
                (has_new_template && before["status"]["replicas"].int() > 0).then_some(Self::Pods)
            }
            _ if kinds::is_built_in(&kind) => None,
            _ if before["metadata"]["generation"] == after["metadata"]["generation"] => None,
            _ => after.get("status").cloned().map(Self::Status),
        }
    }

    /// Returns true if the live object still shows this remnant.
    pub fn is_in(&self, live: &Value) -> bool {
        match self {
            Self::Status(status) => live["status"] == *status,
            Self::Containers(ids) => pod_spec::container_statuses(live)
                .any(|status| ids.iter().any(|id| status["containerID"] == *id)),
            Self::Pods => live["status"]["replicas"].int() > 0,
        }
    }
}
