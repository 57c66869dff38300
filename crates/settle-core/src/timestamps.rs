//! What an object's timestamps show about its past.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{GroupKind, Json, kinds};

/// How long ago `time` was at the least, given that stored times are cut to the second.
pub fn age(time: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(time)).unwrap_or_default().saturating_sub(Duration::from_secs(1))
}

/// When anything that bears on an object's verdict last changed.
pub fn last_change(object: &Value) -> Option<Timestamp> {
    let condition = match GroupKind::of(object).pair() {
        // Heartbeats rewrite their status.
        kinds::NODE | kinds::POD => object.condition("Ready"),
        kinds::API_SERVICE => object.condition("Available"),
        _ => {
            return object["metadata"]["managedFields"]
                .items()
                .iter()
                .filter_map(|entry| entry["time"].time())
                .max();
        }
    };
    condition?["lastTransitionTime"].time()
}
