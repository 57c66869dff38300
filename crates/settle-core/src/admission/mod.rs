//! What an admission webhook or policy intercepts.
//!
//! Whatever cannot be known is taken to match: a needless wait is harmless, and a missed one is silent.

mod conditions;
pub mod probe;

use serde_json::Value;

use crate::{GroupKind, Json, kinds, pod_spec, selector};

/// On an object: the webhooks or configurations that it need not wait for, with commas between, or `*`.
pub const SKIP_ANNOTATION: &str = "kubesettle.dev/skip-webhook";
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";
pub const MUTATING: (&str, &str) = (kinds::ADMISSION, "MutatingWebhookConfiguration");
pub const VALIDATING: (&str, &str) = (kinds::ADMISSION, "ValidatingWebhookConfiguration");

/// Labels that Settle or a controller may add to what a manifest says.
const ADDED_LABELS: [&str; 12] = [
    "applyset.kubernetes.io/part-of",
    "kubesettle.dev/managed",
    "pod-template-hash",
    "pod-template-generation",
    "controller-revision-hash",
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "statefulset.kubernetes.io/pod-name",
];

pub fn is_configuration(kind: &GroupKind) -> bool {
    [MUTATING, VALIDATING].contains(&kind.pair())
}

pub fn fails_open(webhook: &Value) -> bool {
    webhook["failurePolicy"] == "Ignore"
}

/// The Service that a webhook is reached through, unless it has a URL.
pub fn service(webhook: &Value) -> Option<&Value> {
    webhook["clientConfig"].get("service").filter(|service| service.is_object())
}

/// Whether `object` makes the API server call a pod: it is such a webhook configuration or APIService.
pub fn is_served_by_pods(object: &Value) -> bool {
    match GroupKind::of(object).pair() {
        MUTATING | VALIDATING => object["webhooks"].items().iter().any(|webhook| service(webhook).is_some()),
        kinds::API_SERVICE => object["spec"]["service"].is_object(),
        _ => false,
    }
}

/// Whether any of `names` means this webhook.
pub fn is_named<'a>(
    mut names: impl Iterator<Item = &'a str>,
    configuration: &Value,
    webhook: &Value,
) -> bool {
    names.any(|name| name == "*" || name == configuration.name() || webhook["name"] == name)
}

/// Whether `object` never waits for this webhook, by its own choice or because the cluster needs it more.
pub fn is_excused(object: &Value, configuration: &Value, webhook: &Value) -> bool {
    let names = object.annotation(SKIP_ANNOTATION).unwrap_or_default().split(',').map(str::trim);
    is_named(names, configuration, webhook) || (fails_open(webhook) && object.namespace() == "kube-system")
}

/// One write that admission will see.
#[derive(Debug, Clone)]
pub struct Request<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub plural: String,
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// The object or its template. `None` if nothing is known of it.
    pub object: Option<&'a Value>,
    /// A controller makes it, so it is a creation, under a name that is not known.
    pub is_derived: bool,
}

impl<'a> Request<'a> {
    pub fn pod(namespace: &'a str, template: Option<&'a Value>) -> Self {
        Self::derived(("", "pods"), namespace, template)
    }

    fn derived((group, plural): (&'a str, &str), namespace: &'a str, object: Option<&'a Value>) -> Self {
        Self { group, version: "v1", plural: plural.into(), namespace, object, is_derived: true }
    }

    /// The write of `object` itself, then those that follow from it.
    pub fn all_for(object: &'a Value, namespace: &'a str, plural: &str) -> Vec<Self> {
        let api_version = object["apiVersion"].text();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let mut requests = vec![Self {
            group,
            version,
            plural: plural.into(),
            namespace,
            object: Some(object),
            is_derived: false,
        }];
        let (kind, template) = (GroupKind::of(object), pod_spec::template(object));
        match kind.pair() {
            kinds::POD | ("", "PodTemplate") => return requests,
            kinds::DEPLOYMENT => requests.push(Self::derived(("apps", "replicasets"), namespace, template)),
            ("batch", "CronJob") => requests.push(Self::derived(
                ("batch", "jobs"),
                namespace,
                Some(&object["spec"]["jobTemplate"]),
            )),
            _ => {}
        }
        if !object["spec"]["volumeClaimTemplates"].items().is_empty() {
            requests.push(Self::derived(("", "persistentvolumeclaims"), namespace, None));
        }
        // An operator may make pods for any resource of its own.
        if template.is_some() || (!kinds::is_built_in(&kind) && !namespace.is_empty()) {
            requests.push(Self::pod(namespace, template));
        }
        requests
    }

    /// Whether this only guesses at pods that an operator might make.
    pub fn is_guess(&self) -> bool {
        self.plural == "pods" && self.object.is_none()
    }

    /// `namespaces` are the forms in which its Namespace may be found. With none, only the name is known.
    pub fn is_intercepted_by(&self, webhook: &Value, namespaces: &[&Value]) -> bool {
        self.is_covered_by(&webhook["rules"], webhook) && self.is_selected_by(webhook, namespaces)
    }

    pub fn is_covered_by(&self, rules: &Value, holder: &Value) -> bool {
        let covers = |rule: &Value| {
            let resource =
                |entry: &str| ["*", &self.plural].contains(&entry.strip_suffix("/*").unwrap_or(entry));
            (rule["operations"].covers("CREATE") || (!self.is_derived && rule["operations"].covers("UPDATE")))
                && rule["apiGroups"].covers(self.group)
                && (holder["matchPolicy"] != "Exact" || rule["apiVersions"].covers(self.version))
                && rule["resources"].texts().any(resource)
                && rule["scope"] != if self.namespace.is_empty() { "Namespaced" } else { "Cluster" }
        };
        self.group != kinds::ADMISSION && rules.items().iter().any(covers)
    }

    pub fn is_selected_by(&self, holder: &Value, namespaces: &[&Value]) -> bool {
        let is_namespace = (self.group, self.plural.as_str()) == ("", "namespaces");
        let own = self.object.filter(|_| is_namespace);
        let name = own.map_or(self.namespace, Json::name);
        let in_namespace = |namespace: Option<&Value>| {
            selector::may_match(&holder["namespaceSelector"], |key| match key {
                NAME_LABEL => Some(Some(name)),
                _ => label(namespace, key),
            })
        };
        let by_namespace = match (own, namespaces) {
            _ if name.is_empty() => true,
            (Some(_), _) | (None, []) => in_namespace(own),
            (None, known) => known.iter().any(|namespace| in_namespace(Some(namespace))),
        };
        by_namespace
            && selector::may_match(&holder["objectSelector"], |key| label(self.object, key))
            && holder["matchConditions"]
                .items()
                .iter()
                .all(|condition| conditions::may_hold(condition["expression"].text(), self))
    }
}

/// `None` if it cannot be known whether the label will be there.
fn label<'a>(object: Option<&'a Value>, key: &str) -> Option<Option<&'a str>> {
    let value = object?.label(key);
    (value.is_some() || !ADDED_LABELS.contains(&key)).then_some(value)
}

#[cfg(test)]
mod tests;
