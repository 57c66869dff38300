//! Decides what a kubelet would do next about a node or a pod. Nothing here talks to the API server.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};
use settle_core::Json;

use crate::local::pools::KUBELET_VERSION;

/// A write that the simulator makes in a kubelet's place.
pub(super) enum KubeletAction {
    /// Merge this value into the object's status.
    Report(Value),
    /// Finish deleting a terminating pod, as if its containers had stopped.
    Remove,
}

/// Hands out addresses for simulated nodes and pods, counting up from the highest in use. Nothing is ever
/// sent to them.
pub(super) struct Addresses {
    highest: Ipv4Addr,
}

impl Default for Addresses {
    fn default() -> Self {
        Self { highest: Ipv4Addr::new(10, 244, 0, 1) }
    }
}

impl Addresses {
    /// Takes note of the address that a pod or a node already has, so that it is not handed out again.
    pub(super) fn reserve(&mut self, object: &Value) {
        let address = object["status"]["podIP"].as_str().or(node_address(object));
        let address =
            address.and_then(|address| address.parse::<Ipv4Addr>().ok()).filter(|a| a.octets()[0] == 10);
        self.highest = self.highest.max(address.unwrap_or(self.highest));
    }

    fn next(&mut self) -> String {
        self.highest = Ipv4Addr::from_bits(self.highest.to_bits() + 1);
        self.highest.to_string()
    }
}

fn node_address(node: &Value) -> Option<&str> {
    node["status"]["addresses"].items().iter().find(|entry| entry["type"] == "InternalIP")?["address"]
        .as_str()
}

/// Formats a time in whole seconds, as Kubernetes does in a status.
fn seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn condition(kind: &str, holds: bool, reason: &str, now: Timestamp) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": null,
        "lastTransitionTime": seconds(now),
    })
}

/// Returns the Lease with which a node's kubelet shows that it is alive at `now`.
pub(super) fn lease(node: &Value, now: Timestamp) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node["metadata"]["uid"]});
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": node.name(), "namespace": "kube-node-lease", "ownerReferences": [owner]},
        "spec": {"holderIdentity": node.name(), "leaseDurationSeconds": 40, "renewTime": format!("{now:.6}")},
    })
}

/// Returns the status to report for a node, or `None` if it is already ready at the version that its
/// annotation asks for.
pub(super) fn node_action(node: &Value, addresses: &mut Addresses, now: Timestamp) -> Option<KubeletAction> {
    let version = format!("v{}", node.annotation(KUBELET_VERSION).unwrap_or_default());
    if node.true_condition("Ready").is_some() && node["status"]["nodeInfo"]["kubeletVersion"] == version {
        return None;
    }
    let mut conditions: Vec<Value> = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"]
        .map(|kind| condition(kind, kind == "Ready", "Simulated", now))
        .into();
    for condition in &mut conditions {
        condition["lastHeartbeatTime"] = seconds(now).into();
    }
    let capacity = json!({"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "250"});
    let address = node_address(node).map_or_else(|| addresses.next(), str::to_owned);
    Some(KubeletAction::Report(json!({
        "conditions": conditions,
        "capacity": capacity,
        "allocatable": capacity,
        "addresses": [
            {"type": "InternalIP", "address": address},
            {"type": "Hostname", "address": node.name()},
        ],
        "nodeInfo": {
            "kubeletVersion": version,
            "operatingSystem": "linux",
            "architecture": node.label("kubernetes.io/arch"),
            "osImage": "simulated by Settle",
            "containerRuntimeVersion": "none://simulated",
        },
    })))
}

/// Returns the next action for a pod on `node`, or `None` if it needs none. A pod first runs, and then
/// succeeds unless its restart policy is Always.
pub(super) fn pod_action(
    pod: &Value,
    node: &Value,
    addresses: &mut Addresses,
    now: Timestamp,
) -> Option<KubeletAction> {
    let spec = &pod["spec"];
    let status = &pod["status"];
    if pod.is_terminating() && pod["metadata"]["deletionGracePeriodSeconds"] != 0 {
        return Some(KubeletAction::Remove);
    }
    let gates_are_open = spec["readinessGates"]
        .items()
        .iter()
        .all(|gate| pod.true_condition(gate["conditionType"].text()).is_some());
    let is_reported = pod.true_condition("Ready").is_some() == gates_are_open
        && status["observedGeneration"]
            .as_i64()
            .is_none_or(|seen| seen == pod["metadata"]["generation"].int());
    let has_finished = match status["phase"].text() {
        "Succeeded" | "Failed" => return None,
        _ if pod.is_terminating() => true,
        "Running" if spec["restartPolicy"] != "Always" => true,
        "Running" if is_reported => return None,
        _ => false,
    };

    let host = node_address(node)?;
    let address = match status["podIP"].as_str() {
        Some(address) => address.to_owned(),
        None if spec["hostNetwork"] == true => host.to_owned(),
        None => addresses.next(),
    };
    let started = status["startTime"].as_str().map_or_else(|| seconds(now), str::to_owned);
    let statuses = |list: &str, runs: &dyn Fn(&Value) -> bool| -> Vec<Value> {
        spec[list].items().iter().map(|entry| container(entry, runs(entry), &started, now)).collect()
    };
    let is_running_sidecar = |entry: &Value| !has_finished && entry["restartPolicy"] == "Always";
    let reason = if has_finished { "PodCompleted" } else { "" };
    Some(KubeletAction::Report(json!({
        "phase": if has_finished { "Succeeded" } else { "Running" },
        "observedGeneration": pod["metadata"]["generation"],
        "startTime": started,
        "hostIP": host,
        "podIP": address,
        "conditions": [
            condition("Initialized", true, reason, now),
            condition("ContainersReady", !has_finished, reason, now),
            condition("Ready", !has_finished && gates_are_open, reason, now),
        ],
        "initContainerStatuses": statuses("initContainers", &is_running_sidecar),
        "containerStatuses": statuses("containers", &|_| !has_finished),
    })))
}

/// Returns the status of a container that is either running or has exited successfully.
fn container(spec: &Value, is_running: bool, started: &str, now: Timestamp) -> Value {
    let state = if is_running {
        json!({"running": {"startedAt": started}})
    } else {
        json!({
            "terminated": {
                "exitCode": 0,
                "reason": "Completed",
                "startedAt": started,
                "finishedAt": seconds(now),
            },
        })
    };
    json!({
        "name": spec["name"],
        "image": spec["image"],
        "imageID": "",
        "ready": is_running,
        "started": is_running,
        "restartCount": 0,
        "state": state,
    })
}
