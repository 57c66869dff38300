//! The order in which objects are deleted.

use serde_json::Value;

use crate::{GroupKind, Json, kinds};

/// The stages of a prune, first to last. Each object is deleted while whatever serves or finalizes it is
/// still there.
enum DeletionStage {
    /// Custom resources and objects with a finalizer, whose controllers must still be running.
    NeedsController,
    Crd,
    /// Webhook configurations, admission policies and APIServices, which break requests once their backends
    /// are gone.
    ApiExtension,
    Workload,
    /// Everything else, including the config, RBAC and storage that workloads use.
    Other,
    Namespace,
}

/// Returns an object's place in the order of deletion. Lower ranks are deleted first.
pub fn rank(live: &Value) -> u8 {
    let kind = GroupKind::of(live);
    let has_finalizer =
        live["metadata"]["finalizers"].texts().any(|finalizer| !finalizer.starts_with("kubernetes.io/"));
    let stage = match kind.pair() {
        kinds::NAMESPACE => DeletionStage::Namespace,
        kinds::CRD => DeletionStage::Crd,
        _ if !kinds::is_built_in(&kind) => DeletionStage::NeedsController,
        (kinds::ADMISSION, _) | kinds::API_SERVICE => DeletionStage::ApiExtension,
        kinds::CLAIM | ("", "PersistentVolume") => DeletionStage::Other,
        _ if has_finalizer => DeletionStage::NeedsController,
        ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => DeletionStage::Workload,
        _ => DeletionStage::Other,
    };
    stage as u8
}
