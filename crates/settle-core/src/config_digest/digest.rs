//! Computes the digest of a ConfigMap or Secret, over just the keys that a workload reads.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Json, pod_spec::ConfigRef};

/// Returns the digest of the keys of `config` that these `uses` read, or `None` if one that the pods need is
/// missing.
///
/// A Secret's digest is an HMAC, so that it cannot be tried against guessed values. It is keyed with `key`,
/// or else with the Secret's UID, and starts with a prefix that identifies the key.
pub(super) fn of(config: &Value, uses: &[ConfigRef], key: Option<&[u8]>) -> Option<String> {
    let is_read = |name: &str| {
        uses.iter().any(|usage| usage.keys.as_ref().is_none_or(|keys| keys.iter().any(|key| key == name)))
    };
    let content: BTreeMap<&str, &str> = entries(config).filter(|(name, _)| is_read(name)).collect();
    let mut required =
        uses.iter().filter(|usage| usage.needs_its_keys).flat_map(|usage| usage.keys.iter().flatten());
    if required.any(|name| !content.contains_key(name.as_str())) {
        return None;
    }
    let text = json!(content).to_string();
    if config["kind"] != "Secret" {
        return Some(hex::encode(&Sha256::digest(text)[..16]));
    }
    let mac = |key: &[u8], text: &str| {
        Hmac::<Sha256>::new_from_slice(key)
            .map(|mac| mac.chain_update(text).finalize().into_bytes())
            .unwrap_or_default()
    };
    let (key_name, key) = match key {
        Some(key) => (hex::encode(&mac(key, "name")[..3]), key),
        None => ("uid".into(), config.uid().as_bytes()),
    };
    Some(format!("{key_name}:{}", hex::encode(&mac(key, &text)[..16])))
}

/// Returns true if these are digests of a Secret under different HMAC keys, and so cannot be compared.
pub(super) fn have_different_keys(one: &str, other: &str) -> bool {
    one.split_once(':').zip(other.split_once(':')).is_some_and(|((one, _), (other, _))| one != other)
}

/// Returns the keys and values of a ConfigMap or Secret.
pub(super) fn entries(config: &Value) -> impl Iterator<Item = (&str, &str)> {
    config["data"]
        .fields()
        .chain(config["binaryData"].fields())
        .map(|(key, value)| (key.as_str(), value.text()))
}
