//! The objects with which a webhook is proved to serve, and what the answers to them mean.
//!
//! A fail-open webhook hides its failures, so a fail-closed twin of it is registered for a moment. The twin
//! matches only objects that carry a label made for it. Beside it stands a control, which points nowhere:
//! an API server that rejects the control's label has loaded the twin.
//!
//! The twin is always a mutating webhook, with a name that sorts first. So it is called before any other
//! webhook and before validation, and a sample needs to be of the right kind and little more.

use serde_json::{Value, json};

use super::{MUTATING, NAME_LABEL, Request};
use crate::{GroupKind, Json, Object, kinds, selector};

/// On every twin, naming the run that made it.
pub const RUN_LABEL: &str = "kubesettle.dev/probe-run";
const LABEL: &str = "kubesettle.dev/probe";
const TWIN: &str = "twin.probe.kubesettle.dev";
const CONTROL: &str = "control.probe.kubesettle.dev";
const NAME: &str = "settle-probe";
/// It exists in every cluster, with a default service account.
pub const NAMESPACE: &str = "default";

/// An object to show to a webhook in a dry run.
#[derive(Debug, Clone)]
pub struct Sample {
    pub object: Value,
    /// It is only a name and a kind, or comes with an operation that the webhook does not expect.
    pub may_be_invalid: bool,
}

/// Ordinary objects of the kinds that webhooks most often intercept.
fn usual() -> [Value; 6] {
    let pod = json!({"containers": [{"name": "probe", "image": "probe.invalid/none:0"}]});
    let labels = json!({"app": NAME});
    let deployment = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    [
        json!({"apiVersion": "v1", "kind": "Pod", "spec": pod}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": deployment}),
        json!({"apiVersion": "v1", "kind": "ConfigMap"}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount"}),
        json!({"apiVersion": "v1", "kind": "Namespace"}),
        json!({"apiVersion": "v1", "kind": "Secret"}),
    ]
}

/// A kind that the cluster serves: its API version, kind and plural, and whether it is namespaced.
pub type Served = (String, String, String, bool);

/// The best object for a webhook: a usual one, else one like those in the input, else a bare one.
pub fn sample(webhook: &Value, served: &[Served], input: &[Object]) -> Option<Sample> {
    let mut any_operation = webhook["rules"].clone();
    for rule in any_operation.as_array_mut().into_iter().flatten().filter(|rule| rule.is_object()) {
        rule["operations"] = json!(["*"]);
        rule["resources"] = rule["resources"].texts().map(|entry| entry.split('/').next()).collect();
    }
    let fitted = |object: &Value, rules: &Value| {
        let (_, _, plural, namespaced) = served
            .iter()
            .find(|(version, kind, ..)| object["apiVersion"] == **version && object["kind"] == **kind)?;
        let namespace = if *namespaced { NAMESPACE } else { "" };
        let creation =
            Request { is_derived: true, ..Request::all_for(object, namespace, plural).swap_remove(0) };
        // A backend may know only the version that its rules name.
        creation.is_covered_by(rules, &json!({"matchPolicy": "Exact"})).then(|| {
            let mut object = object.clone();
            object["metadata"] =
                json!({"name": NAME, "namespace": namespace, "labels": {}, "annotations": {}});
            object
        })
    };
    let (usual, bare) =
        (usual(), || served.iter().map(|(version, kind, ..)| json!({"apiVersion": version, "kind": kind})));
    let examples = usual.iter().chain(
        input.iter().filter(|object| object.id.kind.pair() != kinds::SECRET).map(|object| &object.body),
    );
    let proper = examples
        .filter_map(|object| fitted(object, &webhook["rules"]))
        .next()
        .map(|object| Sample { object, may_be_invalid: false });
    let odd = |rules: &Value| usual.iter().cloned().chain(bare()).find_map(|object| fitted(&object, rules));
    proper.or_else(|| {
        odd(&webhook["rules"])
            .or_else(|| odd(&any_operation))
            .map(|object| Sample { object, may_be_invalid: true })
    })
}

/// A namespace that the webhook's selector takes by its name alone, if one can be found.
pub fn intercepted_namespace(webhook: &Value) -> Option<String> {
    let selector = &webhook["namespaceSelector"];
    let listed =
        selector["matchExpressions"].items().iter().flat_map(|expression| expression["values"].texts());
    let mut names = [NAMESPACE].into_iter().chain(selector["matchLabels"][NAME_LABEL].as_str()).chain(listed);
    names.find(|name| selector::matches(selector, &json!({NAME_LABEL: name}))).map(Into::into)
}

/// A twin, and the two objects that it matches.
pub struct Probe {
    pub configuration: Value,
    pub trial: Value,
    pub control: Value,
}

impl Probe {
    /// `id` names the twin within the `run`, and `version` tells it from earlier twins of that name.
    pub fn new(
        webhook: &Value,
        sample: &Value,
        plural: &str,
        (run, id, version): (&str, &str, &str),
    ) -> Self {
        let kind = GroupKind::of(sample);
        let api_version = sample["apiVersion"].text().rsplit('/').next();
        let [trial, control] = ["trial", "control"].map(|role| format!("{role}-{run}-{version}"));
        let entry = |name: &str, client: Value, labels: &[&String]| {
            json!({
                "name": name,
                "clientConfig": client,
                "rules": [{"operations": ["CREATE"], "apiGroups": [kind.group], "apiVersions": [api_version], "resources": [plural]}],
                "objectSelector": {"matchExpressions": [{"key": LABEL, "operator": "In", "values": labels}]},
                "failurePolicy": "Fail",
                "sideEffects": "NoneOnDryRun",
                "timeoutSeconds": webhook["timeoutSeconds"],
                "admissionReviewVersions": webhook["admissionReviewVersions"],
            })
        };
        let nowhere = json!({"service": {"namespace": NAMESPACE, "name": format!("{NAME}-{run}")}});
        // The control also stops a trial that the twin lets through, so that no other webhook sees it.
        let webhooks = [
            entry(TWIN, webhook["clientConfig"].clone(), &[&trial]),
            entry(CONTROL, nowhere, &[&trial, &control]),
        ];
        let labelled = |value: &String| {
            let mut object = sample.clone();
            object["metadata"]["labels"][LABEL] = value.as_str().into();
            object
        };
        let twin = json!({
            "apiVersion": format!("{}/v1", MUTATING.0),
            "kind": MUTATING.1,
            "metadata": {"name": format!("0-{NAME}-{run}-{id}"), "labels": {RUN_LABEL: run}},
            "webhooks": webhooks,
        });
        Self { configuration: twin, trial: labelled(&trial), control: labelled(&control) }
    }
}

/// Whether this refusal came from the control, which shows that the twin is loaded.
pub fn is_from_control(refusal: &str) -> bool {
    failure_of(CONTROL, refusal).is_some()
}

/// Why the twin's backend could not be called, if that is what this refusal says.
pub fn failure_of_probe_webhook(refusal: &str) -> Option<&str> {
    failure_of(TWIN, refusal)
}

/// Why the webhook of this name could not be called, if that is what this refusal says.
pub fn failure_of<'a>(webhook: &str, refusal: &'a str) -> Option<&'a str> {
    let (_, cause) = refusal.split_once(&format!("failed calling webhook \"{webhook}\": "))?;
    let cause = cause.trim_start_matches("failed to call webhook: ");
    // A URL's path may hold a token, and says nothing that the configuration does not.
    Some(
        cause
            .strip_prefix("Post \"")
            .and_then(|rest| rest.split_once("\": "))
            .map_or(cause, |(_, cause)| cause),
    )
}

/// Whether a failure shows that the backend was reached, and only could not cope with what it was sent.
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
