//! The rights that a run needs, and the Roles that would grant them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::kinds::RBAC;

/// One verb on one resource, as RBAC names them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// This is empty for a right in the whole cluster.
    pub namespace: String,
    pub group: String,
    /// The plural of the kind.
    pub resource: String,
    pub verb: &'static str,
}

impl Right {
    pub fn new(verb: &'static str, (group, resource): (&str, &str), namespace: &str) -> Self {
        Self { namespace: namespace.into(), group: group.into(), resource: resource.into(), verb }
    }
}

/// Returns the lines of a YAML file with a Role for each namespace of these rights, and a ClusterRole for the others.
pub fn manifests<'a>(rights: impl IntoIterator<Item = &'a Right>) -> Vec<String> {
    let mut roles: BTreeMap<&str, BTreeMap<(&str, &str), BTreeSet<&str>>> = BTreeMap::new();
    for Right { namespace, group, resource, verb } in rights {
        roles.entry(namespace).or_default().entry((group, resource)).or_default().insert(verb);
    }
    let mut lines = Vec::new();
    for (namespace, rules) in roles {
        if !lines.is_empty() {
            lines.push("---".into());
        }
        lines.push(format!("apiVersion: {RBAC}/v1"));
        // With other rules it has another name, so that applying it takes away nothing that an earlier one has granted.
        let name = format!("settle-{}", hex::encode(&Sha256::digest(format!("{rules:?}"))[..3]));
        lines.extend(match namespace {
            "" => ["kind: ClusterRole".into(), format!("metadata: {{name: {name}}}")],
            _ => {
                ["kind: Role".into(), format!("metadata: {{name: {name}, namespace: {}}}", json!(namespace))]
            }
        });
        lines.push("rules:".into());
        for ((group, resource), verbs) in rules {
            let verbs = Vec::from_iter(verbs).join(", ");
            lines.push(format!(
                "- {{apiGroups: [{}], resources: [{resource}], verbs: [{verbs}]}}",
                json!(group)
            ));
        }
    }
    lines
}
