//! Finds out why an object is not ready, by following what it owns and what it refers to down to the root cause.

mod containers;
mod events;
mod finding;
mod lookup;
mod pods;
mod workloads;

use std::collections::HashSet;

use serde_json::Value;

use self::{events::last_event, workloads::owns};
pub use self::{
    finding::{Finding, Log, delete_command, describe_command},
    lookup::ObjectLookup,
};
use crate::{
    GroupKind, Json,
    admission::{self, MUTATING, VALIDATING},
    kinds::{self, CLAIM, DAEMON_SET, DEPLOYMENT, JOB, POD, REPLICA_SET, SERVICE, STATEFUL_SET},
};

/// How many findings are reported for one object.
const MAX_FINDINGS: usize = 4;

/// Returns the first few distinct causes of an object's not being ready.
pub fn examine(object: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let mut topics = HashSet::new();
    let findings =
        find_causes(object, cluster).into_iter().filter(|finding| topics.insert(finding.topic.clone()));
    findings.take(MAX_FINDINGS).collect()
}

/// Returns every cause that can be found, in the way that suits the object's kind.
fn find_causes(object: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let kind = GroupKind::of(object);
    match kind.pair() {
        POD => pods::examine(object, cluster),
        DEPLOYMENT | STATEFUL_SET | DAEMON_SET | REPLICA_SET | JOB | ("", "ReplicationController") => {
            workloads::examine(object, cluster)
        }
        kinds::API_SERVICE => examine_backend(&object["spec"]["service"], cluster),
        MUTATING | VALIDATING => object["webhooks"]
            .items()
            .iter()
            .filter_map(admission::service)
            .flat_map(|service| examine_backend(service, cluster))
            .collect(),
        CLAIM | SERVICE => Vec::from_iter(last_event(object, cluster)),
        _ if kinds::is_built_in(&kind) => Vec::new(),
        _ => last_event(object, cluster).into_iter().chain(examine_children(object, cluster)).collect(),
    }
}

/// Examines the pods behind a reference to a Service.
fn examine_backend(reference: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let service = cluster.get(SERVICE, reference["namespace"].text(), reference["name"].text());
    let pods = service.map(|service| cluster.pods(service)).unwrap_or_default();
    pods.into_iter().flat_map(|pod| pods::examine(pod, cluster)).map(as_recoverable).collect()
}

/// Examines the workloads, pods and claims that a custom resource owns and that are not ready.
fn examine_children(object: &Value, cluster: &impl ObjectLookup) -> Vec<Finding> {
    let namespace = object.namespace();
    if namespace.is_empty() {
        return Vec::new();
    }
    let kinds = [DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, JOB, POD, CLAIM].into_iter();
    let mut findings = Vec::new();
    for child in kinds.flat_map(|kind| cluster.all(kind, namespace)).filter(|child| owns(object, child)) {
        let verdict = cluster.verdict(child);
        if !verdict.state.passes() {
            if child["kind"] != "Pod" {
                findings.push(Finding::new(child, child.uid(), verdict.reason));
            }
            findings.extend(find_causes(child, cluster).into_iter().map(as_recoverable));
        }
    }
    findings
}

/// Clears [`Finding::is_unrecoverable`] on a finding about a pod that someone else manages, since they may yet replace
/// it.
fn as_recoverable(finding: Finding) -> Finding {
    Finding { is_unrecoverable: false, ..finding }
}
