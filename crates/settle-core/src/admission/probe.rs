//! Builds the objects with which Settle proves that a webhook serves, and interprets the API server's answers.
//!
//! A webhook that fails open hides its failures, so Settle briefly registers a *probe webhook*: a fail-closed
//! copy that matches only objects with a label made for it. Beside it stands a *control webhook*, which
//! points nowhere. Once the API server rejects an object with the control's label, it has loaded the probe
//! webhook too.
//!
//! The probe webhook is always mutating, and its configuration has a name that sorts first. So it is called
//! before any other webhook and before validation, and a sample object needs little more than the right kind.
//!
//! The API server keeps one connection for each distinct `clientConfig`, and so keeps calling one pod of a backend. To
//! reach the others, a *spread* probe has many probe webhooks whose CA bundles differ in a comment. Each gets a new
//! connection, which the Service leads to any of its pods.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    request::Request,
    webhook::{MUTATING, NAME_LABEL},
};
use crate::{GroupKind, Json, Object, kinds, selector};

/// The label on every probe configuration. Its value names the run that made it, so that it can be cleaned up.
pub const RUN_LABEL: &str = "kubesettle.dev/probe-run";
/// The label by which the probe and control webhooks select the objects that are meant for them.
const SELECTOR_LABEL: &str = "kubesettle.dev/probe";
/// The end of each probe webhook's name, by which the API server's errors about it are recognised.
const PROBE_WEBHOOK: &str = "twin.probe.kubesettle.dev";
/// The name of the control webhook, by which the API server's errors about it are recognised.
const CONTROL_WEBHOOK: &str = "control.probe.kubesettle.dev";
/// The name of every sample object, and part of the names of what a probe registers.
const NAME: &str = "settle-probe";
/// The chance that a spread probe misses a given endpoint, if a Service chooses among its endpoints at random.
const CHANCE_TO_MISS: f64 = 1e-6;
/// A spread probe makes no more connections than this, which is enough for four endpoints.
const MAX_CONNECTIONS: usize = 50;
/// The namespace of samples. It exists in every cluster, and has a default service account.
pub const NAMESPACE: &str = "default";

/// An object to send through a webhook in a dry run.
#[derive(Debug, Clone)]
pub struct Sample {
    pub object: Value,
    /// Whether a healthy webhook might fail on it, because it has only a kind and a name, or because the
    /// webhook does not expect a creation.
    pub may_be_invalid: bool,
}

/// Returns a valid object for each of the kinds that webhooks most often intercept.
fn common_objects() -> [Value; 6] {
    let pod = json!({"containers": [{"name": "probe", "image": "probe.invalid/none:0"}]});
    let labels = json!({"app": NAME});
    let deployment = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    [
        json!({"apiVersion": "v1", "kind": "Pod", "spec": pod}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": deployment}),
        json!({"apiVersion": "v1", "kind": "ConfigMap"}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount"}),
        json!({"apiVersion": "v1", "kind": "Namespace"}),
        json!({"apiVersion": "v1", "kind": "Secret"}),
    ]
}

/// A kind that the cluster serves: its API version, its kind, its plural, and whether it is namespaced.
pub type Served = (String, String, String, bool);

/// Chooses the best object to probe a webhook with. It prefers one of a common kind, then a copy of one in
/// the `input`, and last a bare one of any kind that the webhook's rules name.
pub fn sample(webhook: &Value, served: &[Served], input: &[Object]) -> Option<Sample> {
    let rules = &webhook["rules"];
    let common = common_objects();
    let from_input =
        input.iter().filter(|object| object.id.kind.pair() != kinds::SECRET).map(|object| &object.body);
    if let Some(object) = common.iter().chain(from_input).find_map(|object| as_sample(object, rules, served))
    {
        return Some(Sample { object, may_be_invalid: false });
    }

    let any_kind_for = |rules: &Value| {
        let bare = served.iter().map(|(version, kind, ..)| json!({"apiVersion": version, "kind": kind}));
        common.iter().cloned().chain(bare).find_map(|object| as_sample(&object, rules, served))
    };
    let object = any_kind_for(rules).or_else(|| any_kind_for(&widened(rules)))?;
    Some(Sample { object, may_be_invalid: true })
}

/// Returns a copy of `object` with a sample's metadata, if the cluster serves its kind and `rules` cover its
/// creation.
fn as_sample(object: &Value, rules: &Value, served: &[Served]) -> Option<Value> {
    let (_, _, plural, is_namespaced) = served
        .iter()
        .find(|(version, kind, ..)| object["apiVersion"] == **version && object["kind"] == **kind)?;
    let namespace = if *is_namespaced { NAMESPACE } else { "" };
    let creation = Request { is_derived: true, ..Request::all_for(object, namespace, plural).swap_remove(0) };
    // A backend may know only the version that its rules name.
    if !creation.is_covered_by(rules, &json!({"matchPolicy": "Exact"})) {
        return None;
    }
    let mut sample = object.clone();
    sample["metadata"] = json!({"name": NAME, "namespace": namespace, "labels": {}, "annotations": {}});
    Some(sample)
}

/// Returns the rules changed to cover every operation, and each subresource's own resource. This finds a kind
/// for a webhook that intercepts no creation.
fn widened(rules: &Value) -> Value {
    let mut rules = rules.clone();
    for rule in rules.as_array_mut().into_iter().flatten().filter(|rule| rule.is_object()) {
        rule["operations"] = json!(["*"]);
        rule["resources"] = rule["resources"].texts().map(|entry| entry.split('/').next()).collect();
    }
    rules
}

/// Returns a namespace that the webhook's selector matches by its name alone, if one can be found.
pub fn intercepted_namespace(webhook: &Value) -> Option<String> {
    let selector = &webhook["namespaceSelector"];
    let listed =
        selector["matchExpressions"].items().iter().flat_map(|expression| expression["values"].texts());
    let mut names = [NAMESPACE].into_iter().chain(selector["matchLabels"][NAME_LABEL].as_str()).chain(listed);
    names.find(|name| selector::matches(selector, &json!({NAME_LABEL: name}))).map(Into::into)
}

/// The configuration that holds a probe webhook and its control, with an object for each.
pub struct Probe {
    pub configuration: Value,
    /// The sample, labelled once for each probe webhook so that this is called for it.
    pub trials: Vec<Value>,
    /// The sample, labelled so that only the control webhook is called for it.
    pub control: Value,
}

impl Probe {
    /// Builds a probe for `webhook`. `id` names the probe within the `run`, and `version` tells it from
    /// earlier probes with that ID. With more than one of `connections`, it is a spread probe.
    pub fn new(
        webhook: &Value,
        sample: &Value,
        plural: &str,
        (run, id, version): (&str, &str, &str),
        connections: usize,
    ) -> Self {
        let kind = GroupKind::of(sample);
        let api_version = sample["apiVersion"].text().rsplit('/').next();
        let trials: Vec<String> =
            (0..connections).map(|index| format!("trial-{run}-{version}-{index}")).collect();
        let control = format!("control-{run}-{version}");
        let entry = |name: &str, client: Value, labels: &[&String]| {
            json!({
                "name": name,
                "clientConfig": client,
                "rules": [{
                    "operations": ["CREATE"],
                    "apiGroups": [kind.group],
                    "apiVersions": [api_version],
                    "resources": [plural],
                }],
                "objectSelector": {
                    "matchExpressions": [{"key": SELECTOR_LABEL, "operator": "In", "values": labels}],
                },
                "failurePolicy": "Fail",
                "sideEffects": "NoneOnDryRun",
                "timeoutSeconds": webhook["timeoutSeconds"],
                "admissionReviewVersions": webhook["admissionReviewVersions"],
            })
        };
        let mut webhooks = Vec::new();
        for (index, trial) in trials.iter().enumerate() {
            let client = &webhook["clientConfig"];
            let client = if connections > 1 { with_comment(client, trial) } else { client.clone() };
            webhooks.push(entry(&format!("{index}.{PROBE_WEBHOOK}"), client, &[trial]));
        }
        let nowhere = json!({"service": {"namespace": NAMESPACE, "name": format!("{NAME}-{run}")}});
        // The control also stops a trial that the probe webhook lets through, so that no other webhook sees it.
        webhooks.push(entry(CONTROL_WEBHOOK, nowhere, &Vec::from_iter(trials.iter().chain([&control]))));
        let labelled = |value: &String| {
            let mut object = sample.clone();
            object["metadata"]["labels"][SELECTOR_LABEL] = value.as_str().into();
            object
        };
        let configuration = json!({
            "apiVersion": format!("{}/v1", MUTATING.0),
            "kind": MUTATING.1,
            "metadata": {"name": format!("0-{NAME}-{run}-{id}"), "labels": {RUN_LABEL: run}},
            "webhooks": webhooks,
        });
        Self { configuration, trials: trials.iter().map(labelled).collect(), control: labelled(&control) }
    }

    pub fn is_spread(&self) -> bool {
        self.trials.len() > 1
    }
}

/// Returns how many connections a spread probe makes to a Service with this many endpoints.
pub fn connections_for(endpoints: usize) -> usize {
    let chance_of_another = 1.0 - 1.0 / endpoints as f64;
    (CHANCE_TO_MISS.log(chance_of_another).ceil() as usize).clamp(1, MAX_CONNECTIONS)
}

/// Returns a `clientConfig` whose CA bundle has a line of text after its certificates, which the API server ignores.
fn with_comment(client: &Value, comment: &str) -> Value {
    let mut bundle = BASE64_STANDARD.decode(client["caBundle"].text()).unwrap_or_default();
    bundle.extend(format!("\n# {comment}\n").bytes());
    let mut client = client.clone();
    client["caBundle"] = BASE64_STANDARD.encode(bundle).into();
    client
}

/// Returns true if this error from the API server is about the control webhook, which shows that the probe is
/// loaded.
pub fn is_from_control(message: &str) -> bool {
    failure_of(CONTROL_WEBHOOK, message).is_some()
}

/// Returns true if this error from the API server says that the user may not create the sample at all.
pub fn is_forbidden(message: &str) -> bool {
    message.contains("cannot create resource")
}

/// Returns why the probe webhook's backend could not be called, if that is what this error from the API
/// server says.
pub fn failure_of_probe_webhook(message: &str) -> Option<&str> {
    let (name, _) = message.split_once("failed calling webhook \"")?.1.split_once('"')?;
    failure_of(name, message).filter(|_| name.ends_with(PROBE_WEBHOOK))
}

/// Returns why the webhook of this name could not be called, if that is what this error from the API server says.
pub fn failure_of<'a>(webhook: &str, message: &'a str) -> Option<&'a str> {
    let (_, cause) = message.split_once(&format!("failed calling webhook \"{webhook}\": "))?;
    let cause = cause.trim_start_matches("failed to call webhook: ");
    // The URL is dropped. Its path may hold a token, and it says nothing that the configuration does not.
    match cause.strip_prefix("Post \"").and_then(|rest| rest.split_once("\": ")) {
        Some((_url, cause)) => Some(cause),
        None => Some(cause),
    }
}

/// Returns true if a failure to call a webhook shows that its backend was reached, and only could not handle
/// what it was sent.
pub fn was_reached(failure: &str) -> bool {
    [
        "an error on the server",
        "the server rejected our request",
        "INTERNAL_ERROR",
        "received invalid webhook response",
    ]
    .iter()
    .any(|phrase| failure.contains(phrase))
        || failure == "EOF"
}
