//! Finds out why a workload is not ready: either its controller cannot create pods, or the pods are in trouble.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    events::{last_seen, latest},
    finding::Finding,
    lookup::ObjectLookup,
    pods,
};
use crate::{
    GroupKind, Json, ObjectId,
    kinds::{DAEMON_SET, DEPLOYMENT, REPLICA_SET, STATEFUL_SET},
    pod_spec,
};

/// The annotation that a Deployment shares with its current ReplicaSet.
const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

/// Examines a workload's controller and its pods, current pods first. Trouble in an outdated pod is never
/// hopeless, since that pod is to be replaced.
pub(super) fn examine(object: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let id = ObjectId::of(object);
    let creator =
        if id.kind.pair() == DEPLOYMENT { current_replica_set(object, cluster) } else { Some(object) };
    let is_current = |pod: &Value| creator.is_some_and(|creator| is_up_to_date(pod, creator));

    let is_own = |pod: &&Value| {
        pod_spec::workload_of(pod).as_ref() == Some(&id)
            || pod.controller().is_some_and(|owner| owner["uid"] == object.uid())
    };
    let mut own: Vec<&Value> = cluster.pods(object).into_iter().filter(is_own).collect();

    let newest = own.iter().filter_map(|pod| pod["metadata"]["creationTimestamp"].time()).max();
    let mut findings = Vec::new();
    if let Some(creator) = creator
        && let Some(failure) = creation_failure(creator, newest, cluster)
    {
        findings.push(failure);
    }

    own.sort_by_key(|pod| (pod.is_terminating(), !is_current(pod)));
    for pod in own {
        for mut finding in pods::examine(pod, cluster) {
            finding.is_unrecoverable &= is_current(pod);
            findings.push(finding);
        }
    }
    findings
}

fn current_replica_set<'a>(deployment: &Value, cluster: &'a impl ObjectLookup) -> Option<&'a Value> {
    let is_current = |set: &&Value| {
        owns(deployment, set)
            && set.annotation(REVISION_ANNOTATION) == deployment.annotation(REVISION_ANNOTATION)
    };
    cluster.all(REPLICA_SET, deployment.namespace()).into_iter().find(is_current)
}

/// Returns true if `pod` was made by `creator`, from the template that it has now.
fn is_up_to_date(pod: &Value, creator: &Value) -> bool {
    owns(creator, pod)
        && match GroupKind::of(creator).pair() {
            STATEFUL_SET => {
                pod.label("controller-revision-hash") == creator["status"]["updateRevision"].as_str()
            }
            DAEMON_SET => {
                pod.label("pod-template-generation")
                    == creator.annotation("deprecated.daemonset.template.generation")
            }
            _ => true,
        }
}

pub(super) fn owns(owner: &Value, object: &Value) -> bool {
    object["metadata"]["ownerReferences"].items().iter().any(|reference| reference["uid"] == owner.uid())
}

/// Finds why a controller cannot create pods, such as a quota, a missing service account or an admission
/// check. Events outlive the failure, so one counts only if it is no older than the `newest_pod`.
fn creation_failure(
    creator: &Value,
    newest_pod: Option<Timestamp>,
    cluster: &impl ObjectLookup,
) -> Option<Finding> {
    const PERMANENT: [&str; 4] =
        ["violates PodSecurity", "denied the request", "denied request", " is invalid: "];
    let event = latest(cluster.events(creator).into_iter().filter(|event| event["reason"] == "FailedCreate"));
    let message = match (creator.true_condition("ReplicaFailure"), event) {
        (Some(condition), _) => condition["message"].text(),
        (None, Some(event)) if creator["kind"] != "ReplicaSet" && last_seen(event) >= newest_pod => {
            event["message"].text()
        }
        _ => return None,
    };
    // The start of the message is dropped. It names a pod that never existed, and differs each time.
    let why = message
        .split_once(" is forbidden: ")
        .map_or(message.trim_start_matches("Error creating: "), |(_, why)| why);
    let is_unrecoverable = PERMANENT.iter().any(|phrase| message.contains(phrase))
        && event.and_then(last_seen) >= Some(cluster.began());
    Some(Finding {
        is_unrecoverable,
        ..Finding::new(creator, "refusal", format!("cannot create pods: {why}"))
    })
}
