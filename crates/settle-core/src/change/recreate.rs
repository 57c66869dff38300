//! Decides whether an object whose immutable field has changed may be deleted and made anew.

use serde_json::Value;

use super::{policy::WritePolicy, sharing};
use crate::{GroupKind, Json, keep, kinds, ownership};

/// `"true"` lets an object be deleted and made anew when an immutable field changes. `"false"` forbids that for a Job,
/// for which it is otherwise allowed.
pub const RECREATE_ANNOTATION: &str = "kubesettle.dev/recreate";

/// Returns `Ok` if `live` may be deleted to make way for `body`. Otherwise the error is a hint for the user.
pub fn may_recreate(body: &Value, live: &Value, policy: &WritePolicy) -> Result<(), String> {
    match (body.annotation(RECREATE_ANNOTATION), keep::marker(live)) {
        (_, Some(marker)) => Err(format!("it is marked {marker}, so delete it yourself")),
        (Some("true"), _) if sharing::is_shared(live) && !policy.adopt => {
            Err("Settle did not make it; pass --adopt to replace it".into())
        }
        (Some("true"), _) => Ok(()),
        (None, _) if GroupKind::of(body).pair() == kinds::JOB => match ownership::our_fields(live) {
            None if !policy.adopt => Err("Settle did not apply this Job; pass --adopt to replace it".into()),
            _ => Ok(()),
        },
        _ => Err(format!("delete it first, or annotate it with {RECREATE_ANNOTATION}: \"true\"")),
    }
}
