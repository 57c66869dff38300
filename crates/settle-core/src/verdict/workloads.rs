//! Readiness rules for the built-in kinds that run pods.

use serde_json::Value;

use super::{
    context::Context,
    state::Verdict,
    status::{UNOBSERVED, explain, is_stale},
};
use crate::{Json, pod_spec};

/// The conditions of a pod whose containers do not have the resources of its spec yet.
const RESIZES: [&str; 2] = ["PodResizePending", "PodResizeInProgress"];

/// Returns true if the object's controller has not seen its current spec. It is meant for built-in
/// controllers, which always report `observedGeneration`, so a missing one counts too.
pub(super) fn is_unobserved(object: &Value) -> bool {
    let status = &object["status"];
    is_stale(object, status)
        || (status["observedGeneration"].is_null() && object["metadata"]["generation"].int() > 0)
}

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// The pod counts of a rollout. Old pods can make any one of them look fine, so all must agree.
struct PodCounts {
    desired: i64,
    total: i64,
    available: i64,
    updated: i64,
    /// How many pods must have the new template. Under a partition or `OnDelete`, that is fewer than `desired`.
    must_update: i64,
}

impl PodCounts {
    fn verdict(&self) -> Verdict {
        let Self { desired, total, available, updated, must_update } = *self;
        let ready = format!("{} of {desired} pods ready", available.min(desired));
        if updated < must_update && total > updated {
            Verdict::pending(format!("{updated} of {must_update} pods updated"))
        } else if total > desired {
            Verdict::pending(format!("{total} pods are running, {desired} should be"))
        } else if available < desired || total < desired || updated < must_update {
            Verdict::pending(ready)
        } else if updated < desired {
            Verdict::ready(format!("{ready}, {} outdated", desired.saturating_sub(updated)))
        } else {
            Verdict::ready(ready)
        }
    }

    /// Reads the counts of a workload that has `spec.replicas`.
    fn of_replicas(object: &Value) -> Self {
        let status = &object["status"];
        let desired = replicas(object);
        Self {
            desired,
            total: status["replicas"].int(),
            available: status["availableReplicas"].int(),
            updated: status["updatedReplicas"].int(),
            must_update: desired,
        }
    }
}

/// A Deployment is ready once its rollout is complete. It has failed if it is paused halfway, or past its
/// progress deadline.
pub(super) fn deployment(object: &Value) -> Verdict {
    if is_unobserved(object) {
        return Verdict::pending(UNOBSERVED);
    }
    let pods = PodCounts::of_replicas(object);
    let verdict = pods.verdict();
    let is_paused = object["spec"]["paused"] == true;
    let is_stalled =
        object.condition("Progressing").is_some_and(|c| c["reason"] == "ProgressDeadlineExceeded");
    if verdict.state.passes() {
        if is_paused { Verdict::ready(format!("paused, {}", verdict.reason)) } else { verdict }
    } else if is_paused && (pods.updated == 0 || pods.updated < pods.total) {
        Verdict::failed(format!(
            "paused with {} of {} pods on the new template; `kubectl rollout resume` continues it",
            pods.updated, pods.desired
        ))
    } else if is_stalled {
        Verdict::failed(format!("{}, and its progress deadline has passed", verdict.reason))
    } else {
        verdict
    }
}

pub(super) fn replica_set(object: &Value) -> Verdict {
    if is_unobserved(object) {
        return Verdict::pending(UNOBSERVED);
    }
    let pods = PodCounts::of_replicas(object);
    PodCounts { updated: pods.total, ..pods }.verdict()
}

/// A StatefulSet is ready once all its pods are available, and those that its strategy updates are up to date.
pub(super) fn stateful_set(object: &Value) -> Verdict {
    if is_unobserved(object) {
        return Verdict::pending(UNOBSERVED);
    }
    let status = &object["status"];
    let strategy = &object["spec"]["updateStrategy"];
    let mut pods = PodCounts::of_replicas(object);
    pods.available = status["availableReplicas"].as_i64().unwrap_or(status["readyReplicas"].int());
    pods.must_update = match strategy["type"].text() {
        "OnDelete" => 0,
        _ => pods.desired.saturating_sub(strategy["rollingUpdate"]["partition"].int()),
    };
    if status["updateRevision"].is_string() && status["updateRevision"] == status["currentRevision"] {
        pods.updated = pods.updated.max(status["currentReplicas"].int());
    }
    pods.verdict()
}

/// A DaemonSet is ready once every node that it is for has an available, current pod. It waits if the cluster
/// has no nodes yet.
pub(super) fn daemon_set(object: &Value, context: &Context) -> Verdict {
    let status = &object["status"];
    let desired = status["desiredNumberScheduled"].int();
    if is_unobserved(object) || status["desiredNumberScheduled"].is_null() {
        return Verdict::pending(UNOBSERVED);
    }
    if desired == 0 {
        return match context.has_nodes {
            Some(false) => Verdict::pending("there are no nodes yet"),
            _ => Verdict::ready("no node matches it, so it runs no pods"),
        };
    }
    let pods = PodCounts {
        desired,
        total: status["currentNumberScheduled"].int(),
        available: status["numberAvailable"].int(),
        updated: status["updatedNumberScheduled"].int(),
        must_update: if object["spec"]["updateStrategy"]["type"] == "OnDelete" { 0 } else { desired },
    };
    pods.verdict()
}

/// Returns how many pods a workload's status says are available.
pub fn claimed_pods(workload: &Value) -> i64 {
    workload["status"]["availableReplicas"].int().max(workload["status"]["numberAvailable"].int())
}

/// Returns a workload with the status that it would have if this many more of its pods were available. With
/// `are_all_updated`, all of its pods also have the current template.
pub fn with_pods_assumed_ready(workload: &Value, pods: i64, are_all_updated: bool) -> Value {
    let mut assumed = workload.clone();
    let Some(status) = assumed.get_mut("status").filter(|status| status.is_object()) else { return assumed };
    let [available, updated, total] = if workload["kind"] == "DaemonSet" {
        // A pod that waits to be scheduled is missing from the total.
        let scheduled = status["currentNumberScheduled"].int().saturating_add(pods);
        status["currentNumberScheduled"] = scheduled.min(status["desiredNumberScheduled"].int()).into();
        ["numberAvailable", "updatedNumberScheduled", "currentNumberScheduled"]
    } else {
        ["availableReplicas", "updatedReplicas", "replicas"]
    };
    status[available] = status[available].int().saturating_add(pods).into();
    if are_all_updated {
        status[updated] = status[total].clone();
    }
    assumed
}

/// A Job is ready only once it has completed.
pub(super) fn job(object: &Value) -> Verdict {
    if let Some(failure) = object.true_condition("Failed").or(object.true_condition("FailureTarget")) {
        return Verdict::failed(explain(failure));
    }
    if object.true_condition("Complete").is_some() {
        return Verdict::ready("completed");
    }
    if object["spec"]["suspend"] == true {
        return Verdict::pending("is suspended");
    }
    let status = &object["status"];
    let completions = object["spec"]["completions"].as_i64().unwrap_or(1);
    let progress = format!("{} of {completions} pods completed", status["succeeded"].int());
    Verdict::pending(match status["failed"].int() {
        0 => progress,
        failed => format!("{progress}, {failed} failed"),
    })
}

/// A Pod is ready while it runs with a true `Ready` condition, and once it has succeeded.
pub(super) fn pod(object: &Value) -> Verdict {
    let status = &object["status"];
    match status["phase"].text() {
        "Succeeded" => Verdict::ready("completed"),
        "Failed" if status["reason"].is_string() => Verdict::failed(explain(status)),
        "Failed" => Verdict::failed("its containers failed"),
        _ if is_stale(object, status) => Verdict::pending(UNOBSERVED),
        "Running" if let Some(resize) = RESIZES.iter().find_map(|name| object.true_condition(name)) => {
            Verdict::pending(format!("is being resized: {}", explain(resize)))
        }
        "Running" if object.true_condition("Ready").is_some() => match other_image(object) {
            Some(image) => Verdict::unverified(format!("running, but with an image that is called {image}")),
            None => Verdict::ready("running"),
        },
        "Running" => Verdict::pending("running, but not ready"),
        _ if object["spec"]["nodeName"].is_null() => Verdict::pending("not scheduled yet"),
        _ => Verdict::pending("not started yet"),
    }
}

/// Returns an image that a container of a changed pod runs, if that is not the one in the spec. It may yet be the same image,
/// since a container runtime reports any one of an image's names.
fn other_image(pod: &Value) -> Option<&str> {
    let differs = |container: &Value| {
        let status = pod_spec::container_statuses(pod).find(|status| status["name"] == container["name"])?;
        let (wanted, running) = (container["image"].text(), status["image"].text());
        let is_digest = wanted.contains('@') || running.starts_with("sha256:");
        let is_same = running.ends_with(wanted) || running.ends_with(&format!("{wanted}:latest"));
        (status["state"]["running"].is_object() && !is_digest && !is_same).then_some(running)
    };
    pod_spec::containers(&pod["spec"]).filter(|_| pod["metadata"]["generation"].int() > 1).find_map(differs)
}
