//! Finds the objects from which a run has its own rights. Deleting one would lock the run out halfway.

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, kinds::RBAC};

/// The group whose members may do anything, without any binding.
const SUPERUSERS: &str = "system:masters";
/// The group that every user is in. A grant to it is taken to be for others, so that it can be withdrawn.
const EVERYONE: &str = "system:authenticated";

/// A user as the API server knows it.
#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

/// A role that a binding gives to the run's user.
#[derive(Debug, Clone)]
pub(super) struct Grant {
    /// The namespace in which it applies. It is empty if it applies everywhere.
    namespace: String,
    pub(super) role: ObjectId,
}

impl User {
    /// Returns what `object` grants to this user, if it is a binding that the user may depend on.
    pub(super) fn grant_from(&self, object: &Value) -> Option<Grant> {
        let is_binding = matches!(GroupKind::of(object).pair(), (RBAC, "RoleBinding" | "ClusterRoleBinding"));
        let namespace = object.namespace();
        let is_me = |subject: &Value| {
            let name = subject["name"].text();
            match subject["kind"].text() {
                "User" => name == self.name,
                "Group" => name != EVERYONE && self.is_in(name),
                _ => self.is_account(subject["namespace"].as_str().unwrap_or(namespace), name),
            }
        };
        if !is_binding || self.is_in(SUPERUSERS) || !object["subjects"].items().iter().any(is_me) {
            return None;
        }
        let kind = object["roleRef"]["kind"].text();
        let role_namespace = if kind == "Role" { namespace } else { "" };
        let role = ObjectId::new(RBAC, kind, role_namespace, object["roleRef"]["name"].text());
        Some(Grant { namespace: namespace.into(), role })
    }

    /// Returns true if `object` is this user's service account, or holds a token for it.
    pub(super) fn logs_in_with(&self, object: &Value) -> bool {
        let account = match GroupKind::of(object).pair() {
            ("", "ServiceAccount") => Some(object.name()),
            ("", "Secret") => object.annotation("kubernetes.io/service-account.name"),
            _ => None,
        };
        account.is_some_and(|name| self.is_account(object.namespace(), name))
    }

    fn is_account(&self, namespace: &str, name: &str) -> bool {
        self.name == format!("system:serviceaccount:{namespace}:{name}")
    }

    fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|other| other == group)
    }
}

impl Grant {
    /// Returns true if this grant is sure to allow all that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let is_everything = self.role == ObjectId::new(RBAC, "ClusterRole", "", "cluster-admin");
        (self.namespace.is_empty() || self.namespace == other.namespace)
            && (is_everything || self.role == other.role)
    }
}
