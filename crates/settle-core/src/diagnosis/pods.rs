//! Finds out what is wrong with one pod, in the order of its life: scheduling, its node, its containers and
//! its readiness gates.

use serde_json::Value;

use super::{containers, events::last_event, finding::Finding, lookup::ObjectLookup};
use crate::{
    Json, ObjectId,
    kinds::{CLAIM, NODE, SECRET},
    pod_spec,
};

/// Returns what is wrong with a pod. Each finding lists the pod's Secrets, whose values its text or log may hold.
pub(super) fn examine(pod: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let mut findings = find_causes(pod, cluster);
    let references = pod_spec::config_refs(&pod["spec"], pod.namespace()).into_iter().map(|config| config.id);
    let secrets: Vec<ObjectId> = references.filter(|id| id.kind.pair() == SECRET).collect();
    for finding in &mut findings {
        finding.secrets.clone_from(&secrets);
    }
    findings
}

/// Returns the findings of the earliest stage in the pod's life that has gone wrong.
fn find_causes(pod: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let status = &pod["status"];
    let Some(node) = pod["spec"]["nodeName"].as_str() else { return unscheduled(pod, cluster) };
    if status["phase"] == "Succeeded" {
        return Vec::new();
    }
    if pod.true_condition("Ready").is_none()
        && let Some(node_finding) = cluster.get(NODE, "", node).and_then(unready_node)
    {
        return vec![
            Finding::new(pod, "on an unready node", format!("its node {node} is not ready")),
            node_finding,
        ];
    }
    if pod.is_terminating() {
        let finalizers = pod["metadata"]["finalizers"].texts().collect::<Vec<_>>().join(", ");
        let held =
            if finalizers.is_empty() { String::new() } else { format!(", and is held by {finalizers}") };
        return vec![Finding::new(pod, "terminating", format!("is being deleted{held}"))];
    }
    if let Some(reason) = status["reason"].as_str() {
        return vec![Finding::new(pod, reason, format!("{reason}: {}", status["message"].text().trim()))];
    }
    let in_container =
        pod_spec::container_statuses(pod).find_map(|status| containers::examine(pod, status, cluster));
    Vec::from_iter(in_container.or_else(|| unmet_readiness_gate(pod)))
}

/// Explains a pod that has no node, along with any unbound claim or unready node that may be the reason.
fn unscheduled(pod: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let Some(condition) = pod.condition("PodScheduled") else { return Vec::new() };
    // The scheduler goes on to list the remedies that it could not use, which is cut off.
    let message = condition["message"].text();
    let message = [" no new claims to deallocate", " preemption: ", ". not found"]
        .iter()
        .fold(message, |message, tail| message.split(tail).next().unwrap_or_default());
    let mut findings = vec![Finding::new(
        pod,
        "unscheduled",
        format!("cannot be scheduled: {}", message.trim_end_matches(['.', ','])),
    )];

    let claims = pod_spec::claims(pod).filter_map(|name| cluster.get(CLAIM, pod.namespace(), &name));
    for claim in claims.filter(|claim| claim["status"]["phase"] != "Bound") {
        let why =
            last_event(claim, cluster).map(|event| format!(": {}", event.cause.reason)).unwrap_or_default();
        findings.push(Finding::new(claim, "unbound", format!("not bound{why}")));
    }
    if message.contains("taint") {
        findings.extend(cluster.all(NODE, "").into_iter().find_map(unready_node));
    }
    findings
}

/// Returns a finding about a node unless it is ready.
fn unready_node(node: &Value) -> Option<Finding> {
    let why = match node.condition("Ready") {
        Some(ready) if ready["status"] == "True" => return None,
        Some(ready) => ready["message"].text().trim_end_matches('.'),
        None => "its kubelet has not reported",
    };
    Some(Finding::new(node, "unready node", format!("not ready: {why}")))
}

fn unmet_readiness_gate(pod: &Value) -> Option<Finding> {
    let mut gates = pod["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
    let unmet = gates.find(|gate| pod.true_condition(gate).is_none())?;
    Some(Finding::new(pod, "gate", format!("waits for its readiness gate {unmet}")))
}
