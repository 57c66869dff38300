//! Picks out the Kubernetes Events that explain an object's trouble.

use jiff::Timestamp;
use serde_json::Value;

use super::{finding::Finding, lookup::ObjectLookup};
use crate::Json;

/// Returns the object's latest warning as a finding, or else its latest event. Warnings come first because a
/// claim that its provisioner has refused keeps getting normal events, which only say that it is waiting.
pub(super) fn last_event(object: &Value, cluster: &impl ObjectLookup) -> Option<Finding> {
    let events = cluster.events(object);
    let warnings = events.iter().copied().filter(|event| event["type"] == "Warning");
    let event = latest(warnings).or_else(|| latest(events))?;
    Some(Finding::new(object, object.uid(), event["message"].text().trim()))
}

pub(super) fn latest<'a>(events: impl IntoIterator<Item = &'a Value>) -> Option<&'a Value> {
    events.into_iter().max_by_key(|event| last_seen(event))
}

/// Returns when an Event last occurred, whichever version of the API wrote it.
pub(super) fn last_seen(event: &Value) -> Option<Timestamp> {
    [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]]
        .into_iter()
        .find_map(Json::time)
}
