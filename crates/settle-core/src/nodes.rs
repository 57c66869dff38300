//! Reads from a Node whether it can take pods.

use serde_json::Value;

use crate::Json;

/// The beginnings of the taints with which Kubernetes, a cloud provider or an autoscaler marks a node that is still
/// starting, is in trouble, or is about to go. Any other taint only reserves a node for certain pods.
const TRANSIENT_TAINTS: [&str; 5] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
];
/// The end of the taints that network and storage plugins remove once their agent runs on a new node.
const AGENT_TAINT: &str = "/agent-not-ready";

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// Returns true if the control plane has given up waiting to hear from the node's kubelet.
pub fn is_lost(node: &Value) -> bool {
    node.condition("Ready").is_some_and(|ready| ready["status"] == "Unknown")
}

/// Returns why the scheduler would put no ordinary pod on this node, if that is so.
pub(crate) fn why_it_takes_no_pods(node: &Value) -> Option<String> {
    if is_cordoned(node) {
        return Some("is cordoned".into());
    }
    let repels_pods = |taint: &&Value| {
        let key = taint["key"].text();
        taint["effect"] != "PreferNoSchedule"
            && (TRANSIENT_TAINTS.iter().any(|start| key.starts_with(start)) || key.ends_with(AGENT_TAINT))
    };
    let taint = node["spec"]["taints"].items().iter().find(repels_pods)?;
    Some(format!("takes no pods while it has the taint {}", taint["key"].text()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_taint_that_reserves_a_node_is_no_obstacle() {
        let takes_pods = |(key, effect)| {
            why_it_takes_no_pods(&json!({"spec": {"taints": [{"key": key, "effect": effect}]}})).is_none()
        };
        let reserved = [
            ("node-role.kubernetes.io/control-plane", "NoSchedule"),
            ("nvidia.com/gpu", "NoExecute"),
            ("node.kubernetes.io/memory-pressure", "PreferNoSchedule"),
        ];
        let unusable = [
            ("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule"),
            ("node.kubernetes.io/disk-pressure", "NoSchedule"),
            ("node.cilium.io/agent-not-ready", "NoExecute"),
        ];
        assert_eq!((reserved.map(takes_pods), unusable.map(takes_pods)), ([true; 3], [false; 3]));
    }
}
