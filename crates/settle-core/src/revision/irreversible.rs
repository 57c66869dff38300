//! Finds the changes to claims, volumes, StatefulSets and CRDs that a rollback must not undo, since it would fail or would lose data.

use serde_json::Value;

use crate::{
    Json, Object, ObjectId, change::RECREATE_ANNOTATION, chart::crds, crd_schema, kinds,
    owner_label::OwnerLabel, ownership, quantity,
};

const CLAIM_SIZE: &str = "/spec/resources/requests/storage";

/// What a rollback does about one object in place of applying its old manifest. The text tells the user.
#[derive(Debug, PartialEq)]
pub enum Exception {
    /// The object is applied, but will not be as it was.
    Incomplete(String),
    /// The object is left as it is.
    Skipped(String),
}

/// Returns true if objects of this kind hold data, or decide about others that do.
pub fn is_stateful(id: &ObjectId) -> bool {
    matches!(id.kind.pair(), kinds::CLAIM | ("", "PersistentVolume") | kinds::CRD | kinds::STATEFUL_SET)
}

/// Compares the old manifest of a claim or a volume with the `live` one. A claim that has grown is given its new size.
pub fn of_storage(old: &mut Object, live: Option<&Value>) -> Option<Exception> {
    let id = &old.id;
    let Some(live) = live else {
        return Some(Exception::Incomplete(format!(
            "{id} has been deleted, and its data does not come back"
        )));
    };
    let mut exception = None;
    if let (Some(old_size), Some(size)) = (old.body.pointer_mut(CLAIM_SIZE), live.pointer(CLAIM_SIZE))
        && quantity::value(size) > quantity::value(old_size)
    {
        old_size.clone_from(size);
        exception =
            Some(Exception::Incomplete(format!("{id} has grown to {}, and cannot shrink", size.text())));
    }
    if old.body.annotation(RECREATE_ANNOTATION) == Some("true")
        && !ownership::resembles(&old.body["spec"], &live["spec"])
    {
        return Some(Exception::Skipped(format!(
            "{id} stays as it is, since making it anew would lose its data"
        )));
    }
    exception
}

/// Gives the old manifest of a StatefulSet the `live` count of replicas, if scaling down would delete claims.
pub fn of_stateful_set(old: &mut Object, live: &Value) -> Option<Exception> {
    let spec = &old.body["spec"];
    let replicas = live["spec"]["replicas"].int();
    if spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"] != "Delete"
        || spec["replicas"].as_i64().unwrap_or(1) >= replicas
    {
        return None;
    }
    old.body["spec"]["replicas"] = replicas.into();
    Some(Exception::Incomplete(format!(
        "{} keeps {replicas} replicas, since scaling down would delete claims",
        old.id
    )))
}

/// Returns an exception if the API server has stored objects in a version that the old CRD lacks.
pub fn of_stored_versions(old: &Object, live: &Value) -> Option<Exception> {
    let versions = old.body["spec"]["versions"].items();
    let mut stored = live["status"]["storedVersions"].texts();
    let lacking = stored.find(|stored| versions.iter().all(|version| version["name"] != *stored))?;
    Some(Exception::Skipped(format!(
        "{} stays as it is, since {lacking} has become a stored version",
        old.id
    )))
}

/// Returns true if the old CRD may accept less than the `live` one does.
pub fn narrows(old: &Object, live: &Value) -> bool {
    crds::first_lack(&old.body, live).is_some()
}

/// Returns an exception if the API server would drop a field of `resource` under the old CRD. The set's own resources do not
/// count, since they are rolled back too.
pub fn of_resource(old: &Object, resource: &Value, owner_label: &OwnerLabel) -> Option<Exception> {
    let is_at_risk =
        !owner_label.is_on(resource) && !crd_schema::violations(&old.body, resource, true).is_empty();
    is_at_risk.then(|| {
        let resource = ObjectId::of(resource);
        Exception::Skipped(format!("{} stays as it is, since {resource} would lose fields", old.id))
    })
}
