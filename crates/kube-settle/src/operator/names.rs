//! The names by which the Kubernetes API knows the operator and its resources.

use serde_json::json;
use settle_core::{GroupKind, Json, cluster_file, phase::Phase};
use settle_kube::Resource;

/// The name of the operator's Deployment, service account, roles and Lease, and the source of its Events.
pub(super) const OPERATOR_NAME: &str = "settle-operator";

/// Returns the API resource under which Cluster resources are served.
pub(super) fn clusters() -> Resource {
    Resource {
        kind: GroupKind::new(cluster_file::GROUP, "Cluster"),
        version: "v1alpha1".into(),
        plural: "clusters".into(),
        namespaced: true,
    }
}

/// Returns a phase as it is spelled in a Cluster resource's `status.phase`.
pub(super) fn phase_name(phase: Phase) -> String {
    json!(phase).text().to_owned()
}
