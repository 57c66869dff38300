//! Rules for the built-in kinds that run pods.

use serde_json::Value;

use super::{Context, UNOBSERVED, Verdict, explain, is_stale};
use crate::Json;

/// These controllers always report the generation that they saw, so no report means not yet.
pub(super) fn is_unobserved(object: &Value) -> bool {
    let status = &object["status"];
    is_stale(object, status)
        || (status["observedGeneration"].is_null() && object["metadata"]["generation"].int() > 0)
}

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// The counters of a rollout. Old pods can make any one of them look fine, so all must agree.
struct Pods {
    desired: i64,
    total: i64,
    available: i64,
    updated: i64,
    /// How many must be updated: fewer than `desired` under a partition or `OnDelete`.
    must_update: i64,
}

impl Pods {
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

    fn of_replicas(object: &Value) -> Self {
        let (status, desired) = (&object["status"], replicas(object));
        Self {
            desired,
            total: status["replicas"].int(),
            available: status["availableReplicas"].int(),
            updated: status["updatedReplicas"].int(),
            must_update: desired,
        }
    }
}

pub(super) fn deployment(object: &Value) -> Verdict {
    if is_unobserved(object) {
        return Verdict::pending(UNOBSERVED);
    }
    let pods = Pods::of_replicas(object);
    let verdict = pods.verdict();
    let is_paused = object["spec"]["paused"] == true;
    let stalled = object.condition("Progressing").is_some_and(|c| c["reason"] == "ProgressDeadlineExceeded");
    match verdict.state.passes() {
        true if is_paused => Verdict::ready(format!("paused, {}", verdict.reason)),
        true => verdict,
        false if is_paused && (pods.updated == 0 || pods.updated < pods.total) => Verdict::failed(format!(
            "paused with {} of {} pods on the new template; `kubectl rollout resume` continues it",
            pods.updated, pods.desired
        )),
        false if stalled => {
            Verdict::failed(format!("{}, and its progress deadline has passed", verdict.reason))
        }
        false => verdict,
    }
}

pub(super) fn replica_set(object: &Value) -> Verdict {
    if is_unobserved(object) {
        return Verdict::pending(UNOBSERVED);
    }
    let pods = Pods::of_replicas(object);
    Pods { updated: pods.total, ..pods }.verdict()
}

pub(super) fn stateful_set(object: &Value) -> Verdict {
    if is_unobserved(object) {
        return Verdict::pending(UNOBSERVED);
    }
    let (status, strategy) = (&object["status"], &object["spec"]["updateStrategy"]);
    let mut pods = Pods::of_replicas(object);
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
    let pods = Pods {
        desired,
        total: status["currentNumberScheduled"].int(),
        available: status["numberAvailable"].int(),
        updated: status["updatedNumberScheduled"].int(),
        must_update: if object["spec"]["updateStrategy"]["type"] == "OnDelete" { 0 } else { desired },
    };
    pods.verdict()
}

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

pub(super) fn pod(object: &Value) -> Verdict {
    let status = &object["status"];
    match status["phase"].text() {
        "Succeeded" => Verdict::ready("completed"),
        "Failed" if status["reason"].is_string() => Verdict::failed(explain(status)),
        "Failed" => Verdict::failed("its containers failed"),
        _ if is_stale(object, status) => Verdict::pending(UNOBSERVED),
        "Running" if object.true_condition("Ready").is_some() => Verdict::ready("running"),
        "Running" => Verdict::pending("running, but not ready"),
        _ if object["spec"]["nodeName"].is_null() => Verdict::pending("not scheduled yet"),
        _ => Verdict::pending("not started yet"),
    }
}
