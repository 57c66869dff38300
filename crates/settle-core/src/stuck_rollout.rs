//! Finds the pod on which a StatefulSet's rollout is stuck.
//!
//! The controller replaces an outdated pod only once all pods are ready. So if a revision was broken, the one that mends
//! it never arrives, until somebody deletes the broken pod.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{Json, pod_spec};

/// A pod that shows no fault, and has never been ready, gets this long to become so.
const STARTUP_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

/// Returns true if `pod` is an outdated and broken pod of the StatefulSet `set`, which its controller will not replace.
///
/// A pod that has been ready and is only restarting or busy does not count, since the rollout goes on when it is back.
pub fn is_stuck_on(set: &Value, pod: &Value, now: Timestamp) -> bool {
    let status = &set["status"];
    let strategy = &set["spec"]["updateStrategy"];
    let revision = pod.label("controller-revision-hash").unwrap_or_default();
    let ordinal: i64 =
        pod.name().rsplit('-').next().and_then(|ordinal| ordinal.parse().ok()).unwrap_or_default();
    let is_due = pod.controller().is_some_and(|owner| owner["uid"] == set.uid())
        && status["observedGeneration"] == set["metadata"]["generation"]
        && status["updateRevision"] != revision
        && strategy["type"] != "OnDelete"
        && ordinal - set["spec"]["ordinals"]["start"].int() >= strategy["rollingUpdate"]["partition"].int();
    if !is_due || pod.is_terminating() || pod.true_condition("Ready").is_some() {
        return false;
    }
    // The current revision is the last one that was rolled out in full. Any other old one was given up halfway.
    status["currentRevision"] != revision || is_failing(pod) || has_never_become_ready(pod, now)
}

fn is_failing(pod: &Value) -> bool {
    let is_unschedulable =
        pod.condition("PodScheduled").is_some_and(|condition| condition["reason"] == "Unschedulable");
    let mut waits =
        pod_spec::container_statuses(pod).filter_map(|status| status["state"]["waiting"]["reason"].as_str());
    is_unschedulable || waits.any(|reason| !matches!(reason, "ContainerCreating" | "PodInitializing"))
}

fn has_never_become_ready(pod: &Value, now: Timestamp) -> bool {
    let Some(started) = pod["status"]["startTime"].time() else { return false };
    let unready_since = pod.condition("Ready").and_then(|condition| condition["lastTransitionTime"].time());
    let is_unready_from_start =
        unready_since.is_none_or(|since| since.duration_since(started).as_secs() <= 1);
    is_unready_from_start && now.duration_since(started) > STARTUP_TIMEOUT
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Judges `db-1`, which started at second 0 and has not been ready since the second `unready_since`.
    fn is_stuck(revision: &str, unready_since: i64, waits_for: Value, now: i64, strategy: Value) -> bool {
        let at = |second| Timestamp::from_second(second).unwrap();
        let set = json!({
            "metadata": {"uid": "u", "generation": 3},
            "spec": {"updateStrategy": strategy},
            "status": {"observedGeneration": 3, "currentRevision": "first", "updateRevision": "third"},
        });
        let pod = json!({
            "metadata": {
                "name": "db-1",
                "labels": {"controller-revision-hash": revision},
                "ownerReferences": [{"uid": "u", "controller": true}],
            },
            "status": {
                "startTime": at(0),
                "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": at(unready_since)}],
                "containerStatuses": [{"state": {"waiting": {"reason": waits_for}}}],
            },
        });
        is_stuck_on(&set, &pod, at(now))
    }

    #[test]
    fn only_an_outdated_pod_that_is_broken_and_due_counts() {
        let crash = || json!("CrashLoopBackOff");
        assert!(is_stuck("second", 0, json!(null), 1, json!({})));
        assert!(is_stuck("first", 500, crash(), 600, json!({})));
        assert!(is_stuck("first", 0, json!(null), 31, json!({})));

        assert!(!is_stuck("third", 0, crash(), 600, json!({})));
        assert!(!is_stuck("first", 0, json!(null), 29, json!({})));
        assert!(!is_stuck("first", 500, json!(null), 600, json!({})));
        assert!(!is_stuck("second", 0, crash(), 600, json!({"type": "OnDelete"})));
        assert!(!is_stuck("second", 0, crash(), 600, json!({"rollingUpdate": {"partition": 2}})));
    }
}
