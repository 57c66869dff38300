//! Keeps the keys that a controller has added to a Service's selector, as Argo Rollouts does to steer traffic.
//!
//! The selector is atomic, so `managedFields` cannot say who set which key. An annotation lists the manifest's own keys
//! instead, and tells a key that has left the manifest from one that was never in it.

use serde_json::Value;

use crate::{GroupKind, Json, kinds, ownership};

/// The annotation on a Service that lists the keys of its manifest's selector, after [`VERSION`] and separated by commas.
pub(crate) const SELECTOR_KEYS_ANNOTATION: &str = "kubesettle.dev/selector-keys";
const VERSION: &str = "v1:";

/// Notes on `body` the keys of the selector in its `manifest`, if it is a Service that has one.
pub(crate) fn record(manifest: &Value, body: &mut Value) {
    let keys: Vec<&str> = manifest["spec"]["selector"].fields().map(|(key, _)| key.as_str()).collect();
    if GroupKind::of(manifest).pair() == kinds::SERVICE && !keys.is_empty() {
        let record = format!("{VERSION}{}", keys.join(","));
        body["metadata"]["annotations"][SELECTOR_KEYS_ANNOTATION] = record.into();
    }
}

/// Adds to the selector of `body` the keys that a controller has added in `live`. Returns true if there are any.
pub(crate) fn keep_added(body: &mut Value, live: &Value) -> bool {
    let Some(own_keys) =
        live.annotation(SELECTOR_KEYS_ANNOTATION).and_then(|record| record.strip_prefix(VERSION))
    else {
        return false;
    };
    if ownership::other_manager("/spec/selector", body, live).is_some_and(ownership::is_manual_tool) {
        return false;
    }
    let Some(Value::Object(selector)) = body.pointer_mut("/spec/selector") else { return false };
    let length = selector.len();
    for (key, value) in live["spec"]["selector"].fields() {
        if length > 0 && !own_keys.split(',').any(|own| own == key) {
            selector.entry(key).or_insert_with(|| value.clone());
        }
    }
    selector.len() > length
}
