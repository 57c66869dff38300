//! Restarts a workload exactly when config that its pods read has changed.
//!
//! The workload's own metadata holds a record with one digest for each ConfigMap and Secret. Its pod
//! template holds a token, which changes only when a recorded digest does. So a first record, as on
//! adoption, restarts nothing.

use std::collections::{BTreeMap, BTreeSet};

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Json, Object, ObjectId, kinds,
    pod_spec::{self, ConfigRef},
};

const RECORD: &str = "kubesettle.dev/config";
const TOKEN: &str = "kubesettle.dev/config-digest";
/// `"false"` on a workload, or on a ConfigMap or Secret.
const OPT_OUT: &str = "kubesettle.dev/restart-on-change";
const FORMAT: u64 = 1;
/// Recorded in place of a digest.
const MISSING: &str = "missing";
const UNFILLED: &str = "unfilled";

/// The config that a workload reads, with each use of it. `None` for what is never restarted.
pub fn references(object: &Object) -> Option<BTreeMap<ObjectId, Vec<ConfigRef>>> {
    let rolls = matches!(
        object.id.kind.pair(),
        kinds::DEPLOYMENT | kinds::STATEFUL_SET | kinds::DAEMON_SET | ("batch", "CronJob")
    );
    let template =
        pod_spec::template(&object.body).filter(|_| rolls || !kinds::is_built_in(&object.id.kind))?;
    // In a custom kind that is a pod spec itself, nothing is known to carry annotations to the pods.
    pod_spec::template_pointer(&object.body).filter(|at| !at.is_empty())?;
    let mut references: BTreeMap<ObjectId, Vec<ConfigRef>> = BTreeMap::new();
    for config in pod_spec::config_refs(&template["spec"], &object.id.namespace) {
        if !opts_out(&object.body) && config.keys.as_ref().is_none_or(|keys| !keys.is_empty()) {
            references.entry(config.id.clone()).or_default().push(config);
        }
    }
    Some(references)
}

fn opts_out(object: &Value) -> bool {
    object.annotation(OPT_OUT) == Some("false")
}

/// What is known of one ConfigMap or Secret.
#[derive(Default, Clone, Copy)]
pub struct ObservedConfig<'a> {
    /// `None` if it does not exist.
    pub now: Option<&'a Value>,
    /// As it was before this run changed it.
    pub before: Option<&'a Value>,
    /// The workload may be the one that fills it in.
    pub is_own: bool,
}

#[derive(Debug, Clone)]
struct ConfigDigest {
    /// `None` if the pods cannot have it.
    digest: Option<String>,
    before: Option<String>,
    is_optional: bool,
    is_own: bool,
    is_empty: bool,
}

/// A workload's config as it is now.
#[derive(Debug, Clone, Default)]
pub struct ConfigDigests {
    /// `None` for what this user may not read.
    by_name: BTreeMap<String, Option<ConfigDigest>>,
    /// The workload is ready, so it has filled in whatever it fills in.
    pub is_ready: bool,
    /// This run has started its pods, so changes to its own Secrets are their doing.
    pub has_just_started: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u64,
    reads: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    token: String,
}

impl ConfigDigests {
    /// `seen` is `None` for an object that this user may not read. `key` keeps the digests of Secrets from
    /// being tried against guesses; without one, each Secret's UID serves.
    pub fn add(
        &mut self,
        id: &ObjectId,
        uses: &[ConfigRef],
        seen: Option<ObservedConfig<'_>>,
        key: Option<&[u8]>,
    ) {
        if seen.and_then(|seen| seen.now).is_some_and(opts_out) {
            return;
        }
        let reading = seen.map(|ObservedConfig { now, before, is_own }| ConfigDigest {
            digest: now.and_then(|config| digest(config, uses, key)),
            before: before.and_then(|config| digest(config, uses, key)),
            is_optional: uses.iter().all(|config| config.optional),
            is_empty: now.is_none_or(|config| content(config).all(|(_, value)| value.is_empty())),
            is_own,
        });
        self.by_name.insert(id.short(), reading);
    }

    /// What the pods cannot start without, and do not have.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        let is_missing = |reading: &ConfigDigest| reading.digest.is_none() && !reading.is_optional;
        self.by_name
            .iter()
            .filter(move |(_, reading)| reading.as_ref().is_some_and(is_missing))
            .map(|(name, _)| name.as_str())
    }

    /// Adds the record and the token to `body`, given the `live` workload. Returns the names of what restarts it.
    pub fn stamp(&self, body: &mut Value, live: Option<&Value>) -> Result<Vec<String>, String> {
        let earlier =
            live.and_then(|live| live.annotation(RECORD)).map(parse).transpose()?.unwrap_or_default();
        let (mut record, mut changed) =
            (Record { format: FORMAT, reads: BTreeMap::new(), token: earlier.token }, Vec::new());
        for (name, reading) in &self.by_name {
            let is_comparable = |known: &&String| {
                !reading
                    .as_ref()
                    .and_then(|reading| reading.digest.as_ref())
                    .is_some_and(|now| has_other_key(known, now))
            };
            let known = earlier
                .reads
                .get(name)
                .filter(is_comparable)
                .or(reading.as_ref().and_then(|reading| reading.before.as_ref()).filter(|_| live.is_some()));
            let (entry, has_changed) = match reading {
                Some(reading) => self.compare(reading, known.map(String::as_str)),
                None => (known.cloned(), false),
            };
            record.reads.extend(entry.map(|entry| (name.clone(), entry)));
            changed.extend(has_changed.then(|| name.clone()));
        }
        if !changed.is_empty() {
            record.token = hex::encode(&Sha256::digest(json!([record.token, record.reads]).to_string())[..8]);
        }
        if !(record.reads.is_empty() && record.token.is_empty()) {
            body["metadata"]["annotations"][RECORD] = json!(record).to_string().into();
        }
        if !record.token.is_empty() {
            set_token(body, record.token);
        }
        Ok(changed)
    }

    /// What to record for one reference, and whether the pods have an outdated form of it.
    fn compare(&self, reading: &ConfigDigest, known: Option<&str>) -> (Option<String>, bool) {
        let now = reading.digest.as_deref().unwrap_or(MISSING);
        let (entry, has_changed) = match known {
            None if reading.is_own && reading.is_empty => (UNFILLED, false),
            Some(UNFILLED) if reading.is_own && (reading.is_empty || !self.is_ready) => (UNFILLED, false),
            None => (now, false),
            Some(UNFILLED) => (now, !reading.is_own && !reading.is_empty),
            Some(_) if reading.is_own && self.has_just_started => (now, false),
            // No pod has started without it, and those that run must not be replaced by ones that cannot.
            Some(MISSING) if !reading.is_optional => (now, false),
            Some(known) if now == MISSING && !reading.is_optional => (known, false),
            Some(known) => (now, known != now),
        };
        (Some(entry.into()), has_changed)
    }
}

pub(crate) fn token(body: &Value) -> Option<&str> {
    pod_spec::template(body)?.annotation(TOKEN)
}

pub(crate) fn set_token(body: &mut Value, token: String) {
    let is_map = |map: &&mut Value| map.is_object() || map.is_null();
    let template = pod_spec::template_pointer(body).and_then(|at| body.pointer_mut(at));
    let metadata = template.map(|template| &mut template["metadata"]).filter(is_map);
    if let Some(annotations) = metadata.map(|metadata| &mut metadata["annotations"]).filter(is_map) {
        annotations[TOKEN] = token.into();
    }
}

/// The patch that records `config` as what the pods of `workload` have, unless it has such a record.
pub fn baseline(workload: &Value, config: &Value, key: Option<&[u8]>) -> Option<Value> {
    let id = ObjectId::of(config);
    let mut uses = pod_spec::config_refs(&pod_spec::template(workload)?["spec"], &id.namespace);
    uses.retain(|usage| usage.id == id);
    let now = digest(config, &uses, key).filter(|_| !uses.is_empty())?;
    let mut record =
        Record { format: FORMAT, ..parse(workload.annotation(RECORD).unwrap_or_default()).ok()? };
    if record.reads.get(&id.short()).is_some_and(|known| !has_other_key(known, &now)) {
        return None;
    }
    record.reads.insert(id.short(), now);
    Some(
        json!({"metadata": {"resourceVersion": workload["metadata"]["resourceVersion"], "annotations": {RECORD: json!(record).to_string()}}}),
    )
}

/// Whether two objects have the same record. Values are not compared by ownership.
pub fn same_record(body: &Value, live: &Value) -> bool {
    body.annotation(RECORD) == live.annotation(RECORD)
}

fn parse(text: &str) -> Result<Record, String> {
    let stored: Value = serde_json::from_str(text).unwrap_or_default();
    crate::refuse_newer(format_args!("its {RECORD}"), &stored["format"], FORMAT)
        .map_err(|error| error.message)?;
    // A damaged record is as good as none.
    Ok(Record::deserialize(stored).unwrap_or_default())
}

/// Digests under different keys cannot be compared.
fn has_other_key(one: &str, other: &str) -> bool {
    one.split_once(':').zip(other.split_once(':')).is_some_and(|((one, _), (other, _))| one != other)
}

fn content(config: &Value) -> impl Iterator<Item = (&str, &str)> {
    config["data"]
        .fields()
        .chain(config["binaryData"].fields())
        .map(|(key, value)| (key.as_str(), value.text()))
}

/// `None` if a key that the pods cannot do without is missing.
fn digest(config: &Value, uses: &[ConfigRef], key: Option<&[u8]>) -> Option<String> {
    let used: Option<BTreeSet<&str>> = uses
        .iter()
        .map(|config| config.keys.as_ref())
        .collect::<Option<Vec<_>>>()
        .map(|lists| lists.into_iter().flatten().map(String::as_str).collect());
    let content: BTreeMap<&str, &str> =
        content(config).filter(|(name, _)| used.as_ref().is_none_or(|used| used.contains(name))).collect();
    let mut required = uses
        .iter()
        .filter(|config| config.needs_its_keys)
        .filter_map(|config| config.keys.as_ref())
        .flatten();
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
    let name = key.map_or("uid".into(), |key| hex::encode(&mac(key, "name")[..3]));
    Some(format!("{name}:{}", hex::encode(&mac(key.unwrap_or(config.uid().as_bytes()), &text)[..16])))
}

#[cfg(test)]
mod tests;
