//! Restarts a workload exactly when a ConfigMap or Secret that its pods read has changed.
//!
//! An annotation on the workload itself holds a *record*, with one digest for each ConfigMap and Secret. An
//! annotation on its pod template holds a *token*, which changes only when a recorded digest does. So writing
//! the first record, as on adoption, restarts nothing.

mod digest;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Json, Object, ObjectId, kinds, ownership,
    pod_spec::{self, ConfigRef},
    timestamps,
};

/// The annotation on a workload that holds its [`Record`].
const RECORD_ANNOTATION: &str = "kubesettle.dev/config";
/// The annotation on a pod template whose change makes the workload replace its pods.
const TOKEN_ANNOTATION: &str = "kubesettle.dev/config-digest";
/// The annotation that turns restarts off when it is `"false"`, on a workload or on a ConfigMap or Secret.
const OPT_OUT_ANNOTATION: &str = "kubesettle.dev/restart-on-change";
/// The version of the record that this release writes.
const FORMAT: u64 = 1;
/// Recorded in place of a digest for config that does not exist, or lacks a key that the pods need.
const MISSING: &str = "missing";
/// Recorded in place of a digest for an empty Secret that the workload is expected to fill in itself.
const UNFILLED: &str = "unfilled";

/// Returns the ConfigMaps and Secrets that a workload's containers read, each with its uses. Returns `None`
/// for an object that is never restarted, such as a Job.
pub fn references(object: &Object) -> Option<BTreeMap<ObjectId, Vec<ConfigRef>>> {
    let kind = &object.id.kind;
    let follows_its_template = matches!(
        kind.pair(),
        kinds::DEPLOYMENT | kinds::STATEFUL_SET | kinds::DAEMON_SET | ("batch", "CronJob")
    );
    if kinds::is_built_in(kind) && !follows_its_template {
        return None;
    }
    // If a custom kind is itself a pod spec, nothing is known to carry an annotation to its pods.
    if pod_spec::template_pointer(&object.body)?.is_empty() {
        return None;
    }
    let template = pod_spec::template(&object.body)?;
    let mut references: BTreeMap<ObjectId, Vec<ConfigRef>> = BTreeMap::new();
    for config in pod_spec::config_refs(&template["spec"], &object.id.namespace) {
        if !opts_out(&object.body) && config.keys.as_ref().is_none_or(|keys| !keys.is_empty()) {
            references.entry(config.id.clone()).or_default().push(config);
        }
    }
    Some(references)
}

fn opts_out(object: &Value) -> bool {
    object.annotation(OPT_OUT_ANNOTATION) == Some("false")
}

/// What a run has seen of one ConfigMap or Secret.
#[derive(Default, Clone, Copy)]
pub struct ObservedConfig<'a> {
    /// The object as it is now, or `None` if it does not exist.
    pub now: Option<&'a Value>,
    /// The object as it was before this run changed it.
    pub before: Option<&'a Value>,
    /// Whether the workload may be the one that fills it in, as a webhook does with its certificate.
    pub is_own: bool,
}

/// The state of one ConfigMap or Secret, as one workload reads it.
#[derive(Debug, Clone)]
struct ConfigDigest {
    /// This is `None` if the object does not exist, or lacks a key that the pods need.
    digest: Option<String>,
    /// The digest from before this run changed the object. It stands in where the workload has no record yet.
    before: Option<String>,
    /// When the object was last written before this run.
    written_at: Option<Timestamp>,
    is_optional: bool,
    is_own: bool,
    is_empty: bool,
}

/// The current digests of all the config that one workload reads.
#[derive(Debug, Clone, Default)]
pub struct ConfigDigests {
    /// The digests by kind and name, such as `secret/db`. One is `None` if this user may not read the object.
    by_name: BTreeMap<String, Option<ConfigDigest>>,
    /// Whether the workload is ready, and so has filled in whichever Secrets it fills in itself.
    pub is_ready: bool,
    /// Whether this run has started its pods, in which case changes to its own Secrets are their doing.
    pub has_just_started: bool,
}

/// The digests of the config that a workload's pods were started with, as its annotation stores them.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u64,
    /// The digest of each ConfigMap and Secret, by kind and name.
    reads: BTreeMap<String, String>,
    /// The token on the pod template. It is empty until the first restart.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    token: String,
}

impl ConfigDigests {
    /// Adds one ConfigMap or Secret that the workload reads. `observed` is `None` if this user may not read
    /// it. `key` is the HMAC key for the digests of Secrets; without one, each Secret's UID is used.
    pub fn add(
        &mut self,
        id: &ObjectId,
        uses: &[ConfigRef],
        observed: Option<ObservedConfig<'_>>,
        key: Option<&[u8]>,
    ) {
        if observed.and_then(|observed| observed.now).is_some_and(opts_out) {
            return;
        }
        let config = observed.map(|ObservedConfig { now, before, is_own }| ConfigDigest {
            digest: now.and_then(|config| digest::of(config, uses, key)),
            before: before.and_then(|config| digest::of(config, uses, key)),
            written_at: before.or(now).and_then(timestamps::last_change),
            is_optional: uses.iter().all(|usage| usage.optional),
            is_empty: now.is_none_or(|config| digest::entries(config).all(|(_, value)| value.is_empty())),
            is_own,
        });
        self.by_name.insert(id.short(), config);
    }

    /// Returns the names of the config that the pods cannot start without, and that is missing.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        let is_missing = |config: &ConfigDigest| config.digest.is_none() && !config.is_optional;
        self.by_name
            .iter()
            .filter(move |(_, config)| config.as_ref().is_some_and(is_missing))
            .map(|(name, _)| name.as_str())
    }

    /// Returns true if the workload reads no config, and `live` has no record of any.
    pub fn has_no_bearing_on(&self, live: &Value) -> bool {
        self.by_name.is_empty() && live.annotation(RECORD_ANNOTATION).is_none()
    }

    /// Adds the record and the token to `body`, carrying on from those of the `live` workload. Returns the
    /// names of the config whose change restarts it. It fails if a newer Settle has written the live record.
    pub fn stamp(&self, body: &mut Value, live: Option<&Value>) -> Result<Vec<String>, String> {
        let earlier = match live.and_then(|live| live.annotation(RECORD_ANNOTATION)) {
            Some(text) => parse_record(text)?,
            None => Record::default(),
        };
        let mut record = Record { format: FORMAT, reads: BTreeMap::new(), token: earlier.token };
        let mut changed = Vec::new();
        let rollout_by_helm = live.and_then(ownership::rollout_by_helm);
        for (name, config) in &self.by_name {
            let mut recorded = earlier.reads.get(name).map(String::as_str);
            let Some(config) = config else {
                // Config that cannot be read keeps its entry.
                if let Some(recorded) = recorded {
                    record.reads.insert(name.clone(), recorded.into());
                }
                continue;
            };
            if let (Some(old), Some(new)) = (recorded, &config.digest)
                && digest::have_different_keys(old, new)
            {
                recorded = None;
            }
            // Helm does not keep the record, and the pods that it has started have the config that was there by then.
            if config.written_at.is_some_and(|written_at| rollout_by_helm >= Some(written_at)) {
                recorded = None;
            }
            if recorded.is_none() && live.is_some() {
                recorded = config.before.as_deref();
            }
            let (entry, has_changed) = self.compare(config, recorded);
            record.reads.insert(name.clone(), entry.into());
            if has_changed {
                changed.push(name.clone());
            }
        }
        if !changed.is_empty() {
            record.token = hex::encode(&Sha256::digest(json!([record.token, record.reads]).to_string())[..8]);
        }
        if !record.reads.is_empty() || !record.token.is_empty() {
            body["metadata"]["annotations"][RECORD_ANNOTATION] = json!(record).to_string().into();
        }
        if !record.token.is_empty() {
            set_token(body, record.token);
        }
        Ok(changed)
    }

    /// Compares one ConfigMap or Secret with what is `recorded` for it. Returns the entry to record now, and
    /// whether the pods have an outdated version and must restart.
    fn compare<'a>(&self, config: &'a ConfigDigest, recorded: Option<&'a str>) -> (&'a str, bool) {
        let now = config.digest.as_deref().unwrap_or(MISSING);
        match recorded {
            None if config.is_own && config.is_empty => (UNFILLED, false),
            Some(UNFILLED) if config.is_own && (config.is_empty || !self.is_ready) => (UNFILLED, false),
            None => (now, false),
            Some(UNFILLED) => (now, !config.is_own && !config.is_empty),
            Some(_) if config.is_own && self.has_just_started => (now, false),
            // No pod can have started without it.
            Some(MISSING) if !config.is_optional => (now, false),
            // Pods that run must not be replaced by ones that cannot start.
            Some(recorded) if now == MISSING && !config.is_optional => (recorded, false),
            Some(recorded) => (now, recorded != now),
        }
    }
}

/// Returns the token on a workload's pod template.
pub(crate) fn token(body: &Value) -> Option<&str> {
    pod_spec::template(body)?.annotation(TOKEN_ANNOTATION)
}

/// Puts the token on a workload's pod template. A template whose metadata is malformed is left for the API
/// server to refuse.
pub(crate) fn set_token(body: &mut Value, token: String) {
    let is_map = |map: &&mut Value| map.is_object() || map.is_null();
    let template = pod_spec::template_pointer(body).and_then(|at| body.pointer_mut(at));
    let metadata = template.map(|template| &mut template["metadata"]).filter(is_map);
    if let Some(annotations) = metadata.map(|metadata| &mut metadata["annotations"]).filter(is_map) {
        annotations[TOKEN_ANNOTATION] = token.into();
    }
}

/// A change to a workload's record that must be made before its config is.
pub struct Baseline {
    pub patch: Value,
    /// The workload has recorded another version of the config. The patch is then right only if one of its pods
    /// [may have read](may_have_read) this one.
    pub replaces_a_record: bool,
}

/// Returns a patch that records `config` as the version that the pods of `workload` have, so that a later
/// change to it restarts them. Returns `None` if the workload does not read it, or has recorded this very version.
pub fn baseline(workload: &Value, config: &Value, key: Option<&[u8]>) -> Option<Baseline> {
    let id = ObjectId::of(config);
    let mut uses = pod_spec::config_refs(&pod_spec::template(workload)?["spec"], &id.namespace);
    uses.retain(|usage| usage.id == id);
    if uses.is_empty() {
        return None;
    }
    let now = digest::of(config, &uses, key)?;
    let mut record = parse_record(workload.annotation(RECORD_ANNOTATION).unwrap_or_default()).ok()?;
    let recorded =
        record.reads.get(&id.short()).filter(|recorded| !digest::have_different_keys(recorded, &now));
    if recorded.is_some_and(|recorded| [&now, MISSING, UNFILLED].contains(&recorded.as_str())) {
        return None;
    }
    let replaces_a_record = recorded.is_some();
    record.format = FORMAT;
    record.reads.insert(id.short(), now);
    let patch = json!({
        "metadata": {
            "resourceVersion": workload["metadata"]["resourceVersion"],
            "annotations": {RECORD_ANNOTATION: json!(record).to_string()},
        },
    });
    Some(Baseline { patch, replaces_a_record })
}

/// Returns true if a container of this pod may have started with `config` as it is now, rather than with an earlier version.
pub fn may_have_read(pod: &Value, config: &Value) -> bool {
    let entries = || config["metadata"]["managedFields"].items().iter();
    let is_edit = |entry: &&Value| !ownership::is_ours(entry) && entry["fieldsV1"].get("f:data").is_some();
    let time = |entry: &Value| entry["time"].time();
    let changed = entries().filter(is_edit).filter_map(time).min().or(entries().filter_map(time).max());
    let started_before = |status: &Value| {
        status["state"]["running"]["startedAt"]
            .time()
            .zip(changed)
            .is_some_and(|(start, change)| start < change)
    };
    let statuses = pod["status"]["containerStatuses"].items();
    !pod.is_terminating()
        && pod["status"]["phase"] != "Failed"
        && (statuses.is_empty() || !statuses.iter().all(started_before))
}

/// Returns true if two versions of a workload have the same record. Drift detection would miss a difference,
/// since it compares ownership and not values.
pub fn same_record(body: &Value, live: &Value) -> bool {
    body.annotation(RECORD_ANNOTATION) == live.annotation(RECORD_ANNOTATION)
}

/// Parses a workload's record. It fails only if a newer Settle has written it.
fn parse_record(text: &str) -> Result<Record, String> {
    let stored: Value = serde_json::from_str(text).unwrap_or_default();
    crate::refuse_newer(format_args!("its {RECORD_ANNOTATION}"), &stored["format"], FORMAT)
        .map_err(|error| error.message)?;
    // A damaged record is treated as missing, and is written anew.
    Ok(Record::deserialize(stored).unwrap_or_default())
}

#[cfg(test)]
mod tests;
