//! What the input's workloads may do. RBAC gives away which of them make certificates or register webhooks.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Edge, ObjectIndex, Reason, StepId};
use crate::{Json, Object, kinds::RBAC, selector};

pub(super) const READ: &[&str] = &["get", "list", "watch"];
pub(super) const CHANGE: &[&str] = &["update", "patch"];
pub(super) const WRITE: &[&str] = &["create", "update", "patch"];

/// The rules granted to one workload, each with its namespace, or an empty one for all.
#[derive(Debug, Default)]
pub(super) struct Rights(Vec<(String, Value)>);

/// What a right is asked about. An empty namespace or name stands for any.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) group: &'a str,
    pub(super) plural: &'a str,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
}

impl<'a> Subject<'a> {
    pub(super) fn any(group: &'a str, plural: &'a str) -> Self {
        Self { group, plural, namespace: "", name: "" }
    }
}

impl Rights {
    /// For each workload that the input grants anything.
    pub(super) fn of_workloads(input: &ObjectIndex<'_>, edges: &[Edge]) -> BTreeMap<StepId, Self> {
        let mut all: BTreeMap<StepId, Self> = BTreeMap::new();
        for edge in edges.iter().filter(|edge| edge.reason == Reason::Permissions) {
            let binding = &input.objects[edge.before];
            all.entry(edge.after)
                .or_default()
                .0
                .extend(rules(input, binding).into_iter().map(|rule| (binding.id.namespace.clone(), rule)));
        }
        all
    }

    pub(super) fn allow(&self, verbs: &[&str], subject: Subject<'_>) -> bool {
        self.rules_for(verbs, subject).next().is_some()
    }

    /// The same by a rule that names the group, rather than one for everything.
    pub(super) fn allow_expressly(&self, verbs: &[&str], subject: Subject<'_>) -> bool {
        self.rules_for(verbs, subject)
            .any(|rule| rule["apiGroups"].texts().any(|group| group == subject.group))
    }

    /// The same by a rule that names the very object.
    pub(super) fn allow_by_name(&self, verbs: &[&str], subject: Subject<'_>) -> bool {
        self.rules_for(verbs, subject).any(|rule| !rule["resourceNames"].items().is_empty())
    }

    fn rules_for(&self, verbs: &[&str], subject: Subject<'_>) -> impl Iterator<Item = &Value> {
        let fits = move |(namespace, rule): &&(String, Value)| {
            let is_for_all_names = rule["resourceNames"].items().is_empty();
            (namespace.is_empty() || namespace == subject.namespace)
                && verbs.iter().any(|verb| rule["verbs"].covers(verb))
                && rule["apiGroups"].covers(subject.group)
                && rule["resources"].covers(subject.plural)
                && (is_for_all_names || subject.name.is_empty() || rule["resourceNames"].covers(subject.name))
        };
        self.0.iter().filter(fits).map(|(_, rule)| rule)
    }
}

fn rules(input: &ObjectIndex<'_>, binding: &Object) -> Vec<Value> {
    let (kind, name) = (binding.body["roleRef"]["kind"].text(), binding.body["roleRef"]["name"].text());
    let Some(role) = input.find((RBAC, kind), if kind == "Role" { &binding.id.namespace } else { "" }, name)
    else {
        let everything_in =
            |group: &str| vec![json!({"verbs": ["*"], "apiGroups": [group], "resources": ["*"]})];
        return match (kind, name) {
            ("ClusterRole", "cluster-admin") => everything_in("*"),
            ("ClusterRole", "admin" | "edit") => everything_in(""),
            _ => Vec::new(),
        };
    };
    let role = &input.objects[role].body;
    let selectors = role["aggregationRule"]["clusterRoleSelectors"].items();
    let parts = input.of_kind((RBAC, "ClusterRole")).map(|(_, part)| &part.body);
    let parts = parts.filter(|part| {
        selectors.iter().any(|selector| selector::matches(selector, &part["metadata"]["labels"]))
    });
    parts.chain([role]).flat_map(|role| role["rules"].items()).cloned().collect()
}
