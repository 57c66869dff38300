//! Why an object is not ready: follows owners down, and references sideways, to the cause.

mod pods;

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Cause, GroupKind, Json, ObjectId,
    admission::{self, MUTATING, VALIDATING},
    kinds::{self, CLAIM, DAEMON_SET, DEPLOYMENT, JOB, POD, REPLICA_SET, SERVICE, STATEFUL_SET},
    pod_spec,
    text::shell_word,
    verdict::Verdict,
};

const MAX_FINDINGS: usize = 4;
const REVISION: &str = "deployment.kubernetes.io/revision";

/// The cluster around an object. What cannot be seen is taken to be absent.
pub trait ObjectLookup {
    fn all(&self, kind: (&str, &str), namespace: &str) -> Vec<&Value>;
    fn get(&self, kind: (&str, &str), namespace: &str, name: &str) -> Option<&Value>;
    /// The pods that a workload or a Service selects.
    fn pods(&self, object: &Value) -> Vec<&Value>;
    /// The events that tell of trouble with this object.
    fn events(&self, object: &Value) -> Vec<&Value>;
    fn verdict(&self, object: &Value) -> Verdict;
    /// When the run began, by the cluster's clock.
    fn began(&self) -> Timestamp;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// Its log is still to be fetched, and its text to be masked.
    pub cause: Cause,
    /// Only a change to the workload can mend it.
    pub is_hopeless: bool,
    pub log: Option<Log>,
    /// The Secrets whose values the reason or the log may hold.
    pub secrets: Vec<ObjectId>,
    /// Findings about different pods that share this are alike, and only the first is kept.
    pub topic: String,
}

/// The log of one container of a finding's pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Log {
    pub container: String,
    /// That of the run before the present one.
    pub previous: bool,
}

impl Finding {
    fn new(object: &Value, topic: &str, reason: impl Into<String>) -> Self {
        let cause = Cause::new(ObjectId::of(object), reason.into());
        Self { cause, is_hopeless: false, log: None, secrets: Vec::new(), topic: topic.into() }
    }

    /// A command that shows more.
    pub fn hint(&self) -> String {
        let ObjectId { namespace, name, .. } = &self.cause.object;
        let Some(Log { container, previous }) = &self.log else {
            return describe_command(&self.cause.object);
        };
        let [namespace, name, container] = [namespace, name, container].map(|word| shell_word(word));
        format!(
            "kubectl logs -n {namespace} {name} -c {container}{}",
            if *previous { " --previous" } else { "" }
        )
    }
}

pub fn describe_command(id: &ObjectId) -> String {
    kubectl("describe", id)
}

pub fn delete_command(id: &ObjectId) -> String {
    kubectl("delete", id)
}

fn kubectl(verb: &str, id: &ObjectId) -> String {
    let namespace =
        if id.namespace.is_empty() { String::new() } else { format!(" -n {}", shell_word(&id.namespace)) };
    format!("kubectl {verb}{namespace} {}", shell_word(&id.short()))
}

pub fn examine(object: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let mut topics = HashSet::new();
    let findings = below(object, scene).into_iter().filter(|finding| topics.insert(finding.topic.clone()));
    findings.take(MAX_FINDINGS).collect()
}

fn below(object: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let kind = GroupKind::of(object);
    match kind.pair() {
        POD => pods::examine(object, scene),
        DEPLOYMENT | STATEFUL_SET | DAEMON_SET | REPLICA_SET | JOB | ("", "ReplicationController") => {
            workload(object, scene)
        }
        kinds::API_SERVICE => backend(&object["spec"]["service"], scene),
        MUTATING | VALIDATING => object["webhooks"]
            .items()
            .iter()
            .filter_map(admission::service)
            .flat_map(|service| backend(service, scene))
            .collect(),
        CLAIM | SERVICE => Vec::from_iter(last_event(object, scene)),
        _ if kinds::is_built_in(&kind) => Vec::new(),
        _ => last_event(object, scene).into_iter().chain(children(object, scene)).collect(),
    }
}

fn workload(object: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let id = ObjectId::of(object);
    let creator =
        if id.kind.pair() == DEPLOYMENT { current_replica_set(object, scene) } else { Some(object) };
    let is_current = |pod: &Value| creator.is_some_and(|creator| is_up_to_date(pod, creator));

    let is_own = |pod: &&Value| {
        pod_spec::workload_of(pod).as_ref() == Some(&id)
            || pod.controller().is_some_and(|owner| owner["uid"] == object.uid())
    };
    let mut own: Vec<&Value> = scene.pods(object).into_iter().filter(is_own).collect();
    // A controller that cannot create a pod says so, and what it said stays long after it has succeeded.
    let newest = own.iter().filter_map(|pod| pod["metadata"]["creationTimestamp"].time()).max();
    let mut findings = Vec::from_iter(creator.and_then(|creator| refusal(creator, newest, scene)));

    own.sort_by_key(|pod| (pod.is_terminating(), !is_current(pod)));
    for pod in own {
        let settled =
            |finding: Finding| Finding { is_hopeless: finding.is_hopeless && is_current(pod), ..finding };
        findings.extend(pods::examine(pod, scene).into_iter().map(settled));
    }
    findings
}

fn current_replica_set<'a>(deployment: &Value, scene: &'a impl ObjectLookup) -> Option<&'a Value> {
    let is_current =
        |set: &&Value| owns(deployment, set) && set.annotation(REVISION) == deployment.annotation(REVISION);
    scene.all(REPLICA_SET, deployment.namespace()).into_iter().find(is_current)
}

/// Whether `pod` was made by `creator`, from the template that it has now.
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

fn owns(owner: &Value, object: &Value) -> bool {
    object["metadata"]["ownerReferences"].items().iter().any(|reference| reference["uid"] == owner.uid())
}

/// Why a controller cannot create pods: a quota, a missing account, or an admission check.
fn refusal(creator: &Value, newest_pod: Option<Timestamp>, scene: &impl ObjectLookup) -> Option<Finding> {
    const FINAL: [&str; 4] =
        ["violates PodSecurity", "denied the request", "denied request", " is invalid: "];
    let event = latest(scene.events(creator).into_iter().filter(|event| event["reason"] == "FailedCreate"));
    let message = match (creator.true_condition("ReplicaFailure"), event) {
        (Some(condition), _) => condition["message"].text(),
        (None, Some(event)) if creator["kind"] != "ReplicaSet" && last_seen(event) >= newest_pod => {
            event["message"].text()
        }
        _ => return None,
    };
    // What comes before names a pod that never existed, and differs each time.
    let why = message
        .split_once(" is forbidden: ")
        .map_or(message.trim_start_matches("Error creating: "), |(_, why)| why);
    let is_hopeless = FINAL.iter().any(|phrase| message.contains(phrase))
        && event.and_then(last_seen) >= Some(scene.began());
    Some(Finding { is_hopeless, ..Finding::new(creator, "refusal", format!("cannot create pods: {why}")) })
}

/// The pods behind a reference to a Service.
fn backend(reference: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let service = scene.get(SERVICE, reference["namespace"].text(), reference["name"].text());
    let pods = service.map(|service| scene.pods(service)).unwrap_or_default();
    pods.into_iter().flat_map(|pod| pods::examine(pod, scene)).map(not_ours_to_judge).collect()
}

/// What a custom resource's controller has made for it.
fn children(object: &Value, scene: &impl ObjectLookup) -> Vec<Finding> {
    let namespace = object.namespace();
    let kinds = [DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, JOB, POD, CLAIM]
        .into_iter()
        .filter(|_| !namespace.is_empty());
    let mut findings = Vec::new();
    for child in kinds.flat_map(|kind| scene.all(kind, namespace)).filter(|child| owns(object, child)) {
        let verdict = scene.verdict(child);
        if !verdict.state.passes() {
            findings
                .extend((child["kind"] != "Pod").then(|| Finding::new(child, child.uid(), verdict.reason)));
            findings.extend(below(child, scene).into_iter().map(not_ours_to_judge));
        }
    }
    findings
}

/// Its controller may yet replace it.
fn not_ours_to_judge(finding: Finding) -> Finding {
    Finding { is_hopeless: false, ..finding }
}

/// The latest warning, or else the latest event. A claim that its provisioner has refused keeps getting a normal
/// event that only says it is waiting.
fn last_event(object: &Value, scene: &impl ObjectLookup) -> Option<Finding> {
    let events = scene.events(object);
    let warnings = events.iter().copied().filter(|event| event["type"] == "Warning");
    let event = latest(warnings).or_else(|| latest(events))?;
    Some(Finding::new(object, object.uid(), event["message"].text().trim()))
}

fn latest<'a>(events: impl IntoIterator<Item = &'a Value>) -> Option<&'a Value> {
    events.into_iter().max_by_key(|event| last_seen(event))
}

fn last_seen(event: &Value) -> Option<Timestamp> {
    [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]]
        .into_iter()
        .find_map(Json::time)
}
