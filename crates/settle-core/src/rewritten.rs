//! Recognises a Secret or a ConfigMap whose values a webhook has rewritten, as one does that swaps a reference to a vault for
//! a password.
//!
//! Such an object never equals its manifest. Writing it again would ask the vault again, and restart its readers if the
//! answer differs. So after a write, an annotation records for each rewritten key a digest of what was sent together with
//! what was stored. While that digest holds, the stored value counts as the manifest's.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{GroupKind, Json, kinds};

pub const REWRITTEN_ANNOTATION: &str = "kubesettle.dev/rewritten";
/// The version of the annotation's value that this release writes.
const FORMAT: u64 = 1;

/// Returns the patch that records how the server has `stored` the values of the manifest `body`, or `None` if there is
/// nothing new to record. `sent` is what was applied. `key` is the key for digests of Secrets, if the run has one.
pub fn record(body: &Value, sent: &Value, stored: &Value, key: Option<&[u8]>) -> Option<Value> {
    if !matches!(GroupKind::of(body).pair(), kinds::SECRET | kinds::CONFIG_MAP) {
        return None;
    }
    let earlier = record_on(stored);
    let is_rewritten = |(name, value): &(&String, &Value)| {
        let was_substituted = earlier["keys"].get(name).is_some();
        let is_left_to_others = sent["data"][name] != **value && !was_substituted;
        stored["data"][name].text() != value.text() && !is_left_to_others
    };
    let digests: BTreeMap<&String, String> = (body["data"].fields().filter(is_rewritten))
        .map(|(name, value)| (name, digest(name, value, stored, key)))
        .collect();
    let record = (!digests.is_empty()).then(|| json!({"format": FORMAT, "keys": digests}).to_string());
    (record.as_deref() != stored.annotation(REWRITTEN_ANNOTATION))
        .then(|| json!({"metadata": {"annotations": {REWRITTEN_ANNOTATION: record}}}))
}

/// Gives `body` the values that `live` is recorded to have got from the same manifest. It fails if a newer Settle has
/// written the record.
pub(crate) fn substitute(body: &mut Value, live: &Value, key: Option<&[u8]>) -> Result<(), String> {
    let record = record_on(live);
    crate::refuse_newer(format_args!("its {REWRITTEN_ANNOTATION}"), &record["format"], FORMAT)
        .map_err(|error| error.message)?;
    let Some(Value::Object(data)) = body.get_mut("data") else { return Ok(()) };
    for (name, recorded) in record["keys"].fields() {
        if data.get(name).is_some_and(|value| *recorded == digest(name, value, live, key)) {
            match live["data"].get(name) {
                Some(stored) => data.insert(name.clone(), stored.clone()),
                None => data.remove(name),
            };
        }
    }
    Ok(())
}

fn record_on(live: &Value) -> Value {
    serde_json::from_str(live.annotation(REWRITTEN_ANNOTATION).unwrap_or_default()).unwrap_or_default()
}

/// Returns an HMAC, so that it cannot be tried against guessed values. For a ConfigMap, or without a key, the object's UID
/// stands in.
fn digest(name: &str, value: &Value, stored: &Value, key: Option<&[u8]>) -> String {
    let key = key.filter(|_| kinds::is_secret(stored));
    let text = json!([name, value, stored["data"][name]]).to_string();
    let mac = Hmac::<Sha256>::new_from_slice(key.unwrap_or(stored.uid().as_bytes()));
    mac.map(|mac| hex::encode(&mac.chain_update(text).finalize().into_bytes()[..16])).unwrap_or_default()
}
