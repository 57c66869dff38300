//! What is known about Kubernetes' own kinds without asking a cluster.
//!
//! A kind is written as a pair of its API group and its name, to be matched against [`GroupKind::pair`].

use serde_json::Value;

use crate::{GroupKind, Json};

pub const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const API_SERVICE: (&str, &str) = ("apiregistration.k8s.io", "APIService");
pub const NAMESPACE: (&str, &str) = ("", "Namespace");
pub const NODE: (&str, &str) = ("", "Node");
pub const POD: (&str, &str) = ("", "Pod");
pub const CONFIG_MAP: (&str, &str) = ("", "ConfigMap");
pub const RESOURCE_QUOTA: (&str, &str) = ("", "ResourceQuota");
pub const SECRET: (&str, &str) = ("", "Secret");
pub const SERVICE: (&str, &str) = ("", "Service");
pub const ENDPOINT_SLICE: (&str, &str) = ("discovery.k8s.io", "EndpointSlice");
pub const CLAIM: (&str, &str) = ("", "PersistentVolumeClaim");
pub const DEPLOYMENT: (&str, &str) = ("apps", "Deployment");
pub const REPLICA_SET: (&str, &str) = ("apps", "ReplicaSet");
pub const STATEFUL_SET: (&str, &str) = ("apps", "StatefulSet");
pub const DAEMON_SET: (&str, &str) = ("apps", "DaemonSet");
pub const LEASE: (&str, &str) = ("coordination.k8s.io", "Lease");
pub const JOB: (&str, &str) = ("batch", "Job");
/// The API group of webhook configurations and admission policies.
pub const ADMISSION: &str = "admissionregistration.k8s.io";
/// The API group of roles and their bindings.
pub const RBAC: &str = "rbac.authorization.k8s.io";

/// The groups that kube-apiserver serves, each with its cluster-scoped kinds.
const BUILT_IN: &[(&str, &[&str])] = &[
    ("", &["ComponentStatus", "Namespace", "Node", "PersistentVolume"]),
    (
        ADMISSION,
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    (CRD.0, &[CRD.1]),
    (API_SERVICE.0, &[API_SERVICE.1]),
    ("apps", &[]),
    ("autoscaling", &[]),
    ("batch", &[]),
    ("certificates.k8s.io", &["CertificateSigningRequest", "ClusterTrustBundle"]),
    ("coordination.k8s.io", &[]),
    ("discovery.k8s.io", &[]),
    ("events.k8s.io", &[]),
    ("extensions", &["PodSecurityPolicy"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io", &["IPAddress", "IngressClass", "ServiceCIDR"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("policy", &["PodSecurityPolicy"]),
    (RBAC, &["ClusterRole", "ClusterRoleBinding"]),
    ("resource.k8s.io", &["DeviceClass", "DeviceTaintRule", "ResourceSlice"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    (
        "storage.k8s.io",
        &["CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"],
    ),
];

/// Returns true if the kind's API group belongs to Kubernetes itself, so that no addon can install it.
pub fn is_built_in(kind: &GroupKind) -> bool {
    built_in_is_namespaced(kind).is_some()
}

/// Returns whether a built-in kind is namespaced, or `None` if the kind is not built in.
pub fn built_in_is_namespaced(kind: &GroupKind) -> Option<bool> {
    let (_, cluster_scoped) = BUILT_IN.iter().find(|(group, _)| *group == kind.group)?;
    Some(!cluster_scoped.contains(&kind.kind.as_str()))
}

/// Returns the kind that a CustomResourceDefinition defines.
pub fn defined_by(crd: &Value) -> GroupKind {
    GroupKind::new(crd["spec"]["group"].text(), crd["spec"]["names"]["kind"].text())
}

/// Returns a kind's resource name, such as `ingresses`, by the convention that every built-in kind follows.
pub fn conventional_plural(kind: &str) -> String {
    let singular = kind.to_lowercase();
    match singular.strip_suffix('y') {
        _ if singular == "endpoints" => singular,
        _ if singular.ends_with('s') => singular + "es",
        Some(stem) if !stem.ends_with(['a', 'e', 'o']) => format!("{stem}ies"),
        _ => singular + "s",
    }
}

/// Returns true if this manifest or live object is a Secret.
pub fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret" && object["apiVersion"] == "v1"
}
