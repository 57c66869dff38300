//! Works out from an object's timestamps how long it has been unchanged.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{GroupKind, Json, kinds};

/// Returns how long ago `time` was at the least. A second is taken off, because Kubernetes rounds stored
/// times down to the second.
pub fn age(time: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(time)).unwrap_or_default().saturating_sub(Duration::from_secs(1))
}

/// Returns the last time that anything changed which could affect the object's verdict.
pub fn last_change(object: &Value) -> Option<Timestamp> {
    let last_transition = |condition: &str| object.condition(condition)?["lastTransitionTime"].time();
    match GroupKind::of(object).pair() {
        // Heartbeats keep rewriting the status of these kinds, so the time of the last write says nothing.
        kinds::NODE | kinds::POD => last_transition("Ready"),
        kinds::API_SERVICE => last_transition("Available"),
        _ => {
            object["metadata"]["managedFields"].items().iter().filter_map(|entry| entry["time"].time()).max()
        }
    }
}
