//! Works out from the input's RBAC what each of its workloads may do. That shows which of them make
//! certificates or register webhooks.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    edge::{Edge, Reason, StepId},
    index::ObjectIndex,
};
use crate::{Json, Object, ObjectId, kinds::RBAC, selector};

/// The verbs with which an object can be read.
pub(super) const READ: &[&str] = &["get", "list", "watch"];
/// The verbs with which an existing object can be changed.
pub(super) const CHANGE: &[&str] = &["update", "patch"];
/// The verbs with which an object can be created or changed.
pub(super) const WRITE: &[&str] = &["create", "update", "patch"];

/// The RBAC rules that the input grants to one workload.
#[derive(Debug, Default)]
pub(super) struct Permissions {
    grants: Vec<Grant>,
}

/// One RBAC rule, as a binding grants it.
#[derive(Debug)]
struct Grant {
    /// The namespace in which it applies. It is empty if it applies everywhere.
    namespace: String,
    rule: Value,
}

/// The objects that a permission is asked about. An empty name stands for any object, and an empty namespace
/// for the whole cluster.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) group: &'a str,
    pub(super) plural: &'a str,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
}

impl<'a> Target<'a> {
    /// Returns the target for any object of a resource.
    pub(super) fn any(group: &'a str, plural: &'a str) -> Self {
        Self { group, plural, namespace: "", name: "" }
    }

    /// Returns the target for one object of the input.
    pub(super) fn object(input: &'a ObjectIndex<'_>, object: &'a Object) -> Self {
        let ObjectId { kind, namespace, name } = &object.id;
        Self { group: &kind.group, plural: input.plural(kind), namespace, name }
    }
}

impl Permissions {
    /// Returns the permissions of each workload that `edges` show to wait for a binding.
    pub(super) fn of_workloads(input: &ObjectIndex<'_>, edges: &[Edge]) -> BTreeMap<StepId, Self> {
        let mut all: BTreeMap<StepId, Self> = BTreeMap::new();
        for edge in edges.iter().filter(|edge| edge.reason == Reason::Permissions) {
            let binding = &input.objects[edge.before];
            let permissions = all.entry(edge.after).or_default();
            for rule in rules(input, binding) {
                permissions.grants.push(Grant { namespace: binding.id.namespace.clone(), rule });
            }
        }
        all
    }

    /// Returns true if any rule allows at least one of `verbs` on the target.
    pub(super) fn allow(&self, verbs: &[&str], target: Target<'_>) -> bool {
        self.rules_for(verbs, target).next().is_some()
    }

    /// Does the same as [`Self::allow`], but counts only rules that name the target's API group. A wildcard
    /// says little about what a workload is for.
    pub(super) fn allow_by_group(&self, verbs: &[&str], target: Target<'_>) -> bool {
        self.rules_for(verbs, target).any(|rule| rule["apiGroups"].texts().any(|group| group == target.group))
    }

    /// Does the same as [`Self::allow`], but counts only rules that are limited by `resourceNames`.
    pub(super) fn allow_by_name(&self, verbs: &[&str], target: Target<'_>) -> bool {
        self.rules_for(verbs, target).any(|rule| !rule["resourceNames"].items().is_empty())
    }

    fn rules_for(&self, verbs: &[&str], target: Target<'_>) -> impl Iterator<Item = &Value> {
        let fits = move |Grant { namespace, rule }: &&Grant| {
            let is_for_all_names = rule["resourceNames"].items().is_empty();
            (namespace.is_empty() || namespace == target.namespace)
                && verbs.iter().any(|verb| rule["verbs"].covers(verb))
                && rule["apiGroups"].covers(target.group)
                && rule["resources"].covers(target.plural)
                && (is_for_all_names || target.name.is_empty() || rule["resourceNames"].covers(target.name))
        };
        self.grants.iter().filter(fits).map(|grant| &grant.rule)
    }
}

/// Returns the rules that a binding grants, aggregated ones included. Of the roles outside the input, only
/// the built-in `cluster-admin`, `admin` and `edit` are known.
fn rules(input: &ObjectIndex<'_>, binding: &Object) -> Vec<Value> {
    let kind = binding.body["roleRef"]["kind"].text();
    let name = binding.body["roleRef"]["name"].text();
    let namespace = if kind == "Role" { &binding.id.namespace } else { "" };
    let Some(role) = input.find((RBAC, kind), namespace, name) else {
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
