//! Finds the objects that an object refers to.
//!
//! Custom resources follow the conventions of the built-in kinds, so references are found by the names of their fields,
//! at any depth and in any kind.

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, kinds};

/// The fields whose value names an object, each with the object's kind. The value is a name, a mapping with a `name`, or
/// a list of such mappings.
const NAMING_FIELDS: [(&str, &str); 20] = [
    ("backendRefs", "Service"),
    ("claimName", "PersistentVolumeClaim"),
    ("configMap", "ConfigMap"),
    ("configMapName", "ConfigMap"),
    ("gatewayClassName", "GatewayClass"),
    ("imagePullSecrets", "Secret"),
    ("ingressClassName", "IngressClass"),
    ("parentRefs", "Gateway"),
    ("policyName", "ValidatingAdmissionPolicy"),
    ("priorityClassName", "PriorityClass"),
    ("runtimeClassName", "RuntimeClass"),
    ("secret", "Secret"),
    ("secretName", "Secret"),
    ("secrets", "Secret"),
    ("service", "Service"),
    ("serviceAccount", "ServiceAccount"),
    ("serviceAccountName", "ServiceAccount"),
    ("serviceName", "Service"),
    ("storageClassName", "StorageClass"),
    ("volumeName", "PersistentVolume"),
];
/// The endings of further such fields, as in `secretKeyRef` or `privateKeySecretRef`. They are compared without case.
const NAMING_SUFFIXES: [(&str, &str); 5] = [
    ("configmapkeyref", "ConfigMap"),
    ("configmapref", "ConfigMap"),
    ("secretkeyref", "Secret"),
    ("secretname", "Secret"),
    ("secretref", "Secret"),
];
/// The fields that hold no reference, although their keys or values may look like one.
const OPAQUE_FIELDS: [&str; 6] = ["claimRef", "matchLabels", "metadata", "schema", "selector", "status"];

/// A mention of an object. It has no API group, since most references leave that out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Reference {
    kind: String,
    /// This is empty if the reference is to a cluster-scoped object.
    namespace: String,
    name: String,
}

impl Reference {
    /// Returns the reference that stands for this object.
    pub(super) fn to(id: &ObjectId) -> Self {
        Self { kind: id.kind.kind.clone(), namespace: id.namespace.clone(), name: id.name.clone() }
    }
}

/// Returns what `object` refers to and cannot do without. A reference does not tell whether its kind has namespaces, so
/// each is returned both with a namespace and without one.
pub(super) fn of(object: &Value) -> Vec<Reference> {
    let mut finder = Finder { namespace: object.namespace(), found: Vec::new() };
    match GroupKind::of(object).pair() {
        kinds::CONFIG_MAP => {}
        kinds::SECRET => {
            let account = &object["metadata"]["annotations"]["kubernetes.io/service-account.name"];
            finder.add("ServiceAccount", account, &Value::Null);
        }
        _ => finder.fields(object),
    }
    finder.found
}

struct Finder<'a> {
    /// The namespace of a reference that names none.
    namespace: &'a str,
    found: Vec<Reference>,
}

impl Finder<'_> {
    fn fields(&mut self, mapping: &Value) {
        if mapping["optional"] == true {
            return;
        }
        for (key, value) in mapping.fields().filter(|(key, _)| !OPAQUE_FIELDS.contains(&key.as_str())) {
            let implied_kind = kind_named_by(key);
            if let (Some(kind), true) = (implied_kind, value.is_string()) {
                self.add(kind, value, &Value::Null);
            }
            for item in value.items().iter().chain([value]).filter(|item| item.is_object()) {
                if let Some(kind) = item["kind"].as_str().or(implied_kind)
                    && item["optional"] != true
                {
                    self.add(kind, &item["name"], &item["namespace"]);
                }
                self.fields(item);
            }
        }
    }

    fn add(&mut self, kind: &str, name: &Value, namespace: &Value) {
        let Some(name) = name.as_str() else { return };
        for namespace in [namespace.as_str().unwrap_or(self.namespace), ""] {
            self.found.push(Reference { kind: kind.into(), namespace: namespace.into(), name: name.into() });
        }
    }
}

fn kind_named_by(field: &str) -> Option<&'static str> {
    let ends_with = |suffix: &str| {
        let ending = field.len().checked_sub(suffix.len()).and_then(|start| field.get(start..));
        ending.is_some_and(|ending| ending.eq_ignore_ascii_case(suffix))
    };
    let by_name = NAMING_FIELDS.iter().find(|(name, _)| *name == field);
    let (_, kind) = by_name.or_else(|| NAMING_SUFFIXES.iter().find(|(suffix, _)| ends_with(suffix)))?;
    Some(kind)
}
