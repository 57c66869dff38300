//! Predicts the admission requests that applying an object causes, and whether a webhook or policy sees them.
//!
//! Whatever cannot be known is taken to match, since a needless wait is harmless and a missed one goes unnoticed.

use serde_json::{Value, json};

use super::{conditions, webhook::NAME_LABEL};
use crate::{GroupKind, Json, kinds, pod_spec, selector};

/// Labels that Settle or a controller may add, so that their absence from a manifest says nothing.
const LABELS_ADDED_LATER: [&str; 12] = [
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

/// A write that admission will see: that of an object itself, or one that a controller makes for it.
#[derive(Debug, Clone)]
pub struct Request<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub plural: String,
    /// This is empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// The object or the template that it will be made from, or `None` if nothing is known of it.
    pub object: Option<&'a Value>,
    /// Whether a controller makes the request. If so, it is always a creation, under a name that is not known.
    pub is_derived: bool,
}

impl<'a> Request<'a> {
    /// Returns the request with which a controller creates a pod from `template`.
    pub fn pod(namespace: &'a str, template: Option<&'a Value>) -> Self {
        Self::derived(("", "pods"), namespace, template)
    }

    fn derived((group, plural): (&'a str, &str), namespace: &'a str, object: Option<&'a Value>) -> Self {
        Self { group, version: "v1", plural: plural.into(), namespace, object, is_derived: true }
    }

    /// Returns the write of `object` itself, followed by those that controllers will make for it, such as a
    /// Deployment's ReplicaSet and pods.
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
        let kind = GroupKind::of(object);
        let template = pod_spec::template(object);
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

    /// Returns true if this request is only a guess, at pods that an operator might create for a custom resource.
    pub fn is_guess(&self) -> bool {
        self.plural == "pods" && self.object.is_none()
    }

    /// Returns true if the webhook may be called for this request. `namespaces` are the versions of its
    /// Namespace that it might meet; if there are none, only the name is known.
    pub fn is_intercepted_by(&self, webhook: &Value, namespaces: &[&Value]) -> bool {
        self.is_covered_by(&webhook["rules"], webhook) && self.is_selected_by(webhook, namespaces)
    }

    /// Returns true if any of `rules` matches this request's operation and resource. `holder` is the webhook
    /// or policy that has the rules, and their `matchPolicy`.
    pub fn is_covered_by(&self, rules: &Value, holder: &Value) -> bool {
        let other_scope = if self.namespace.is_empty() { "Namespaced" } else { "Cluster" };
        let covers = |rule: &Value| {
            let resource =
                |entry: &str| ["*", &self.plural].contains(&entry.strip_suffix("/*").unwrap_or(entry));
            (rule["operations"].covers("CREATE") || (!self.is_derived && rule["operations"].covers("UPDATE")))
                && rule["apiGroups"].covers(self.group)
                && (holder["matchPolicy"] != "Exact" || rule["apiVersions"].covers(self.version))
                && rule["resources"].texts().any(resource)
                && rule["scope"] != other_scope
        };
        // The API server never sends admission's own objects to a webhook.
        self.group != kinds::ADMISSION && rules.items().iter().any(covers)
    }

    /// Returns true if the selectors and match conditions of `holder`, a webhook or policy, may let this
    /// request through to it. `namespaces` is as for [`Self::is_intercepted_by`].
    pub fn is_selected_by(&self, holder: &Value, namespaces: &[&Value]) -> bool {
        // For a request about a Namespace, the namespace selector is matched against that Namespace itself.
        let is_namespace = (self.group, self.plural.as_str()) == ("", "namespaces");
        let own_namespace = if is_namespace { self.object } else { None };
        let name = own_namespace.map_or(self.namespace, Json::name);
        let in_namespace = |namespace: Option<&Value>| {
            selector::may_match(&holder["namespaceSelector"], |key| match key {
                NAME_LABEL => Some(Some(name)),
                _ => predicted_label(namespace, key),
            })
        };
        let by_namespace = match (own_namespace, namespaces) {
            _ if name.is_empty() => true,
            (Some(_), _) | (None, []) => in_namespace(own_namespace),
            (None, known) => known.iter().any(|namespace| in_namespace(Some(namespace))),
        };
        by_namespace
            && selector::may_match(&holder["objectSelector"], |key| predicted_label(self.object, key))
            && holder["matchConditions"]
                .items()
                .iter()
                .all(|condition| self.may_meet(condition["expression"].text()))
    }

    /// Returns false only if this match condition is sure to exclude the request.
    fn may_meet(&self, condition: &str) -> bool {
        if self.namespace.is_empty() || !conditions::reads_only_known_fields(condition, self.is_derived) {
            return true;
        }
        let mut metadata = match self.object {
            Some(object) if object["metadata"].is_object() => object["metadata"].clone(),
            _ => json!({}),
        };
        metadata["namespace"] = self.namespace.into();
        let request =
            json!({"namespace": self.namespace, "resource": {"group": self.group, "resource": self.plural}});
        !conditions::is_false(condition, metadata, request)
    }
}

/// Returns the label that an object will have on admission, in the form that [`selector::may_match`] takes:
/// `None` if that cannot be known.
fn predicted_label<'a>(object: Option<&'a Value>, key: &str) -> Option<Option<&'a str>> {
    let value = object?.label(key);
    (value.is_some() || !LABELS_ADDED_LATER.contains(&key)).then_some(value)
}
