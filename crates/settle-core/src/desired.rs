//! Builds the body that is sent for an object, and tells whether a live object already matches it.
//!
//! Two things can make a write necessary. The manifest may have changed, which a digest in an annotation
//! shows. Or someone may have changed a field that we set, which [`ownership`] shows.

use std::{borrow::Cow, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use crate::owner_label::{OwnerLabel, PART_OF};
use crate::{
    Json, Object, admission, chart,
    config_digest::{self, ConfigDigests},
    kinds::{self, is_secret},
    mask::Mask,
    owner_label::SHARED_ANNOTATION,
    ownership, pointer,
    release_mark::{ReleaseId, ReleaseMark},
    rewritten, selector_keys,
};

/// The annotation that holds a digest of the manifest from which the object was last applied.
pub const DIGEST_ANNOTATION: &str = "kubesettle.dev/applied";
/// The prefix of every digest. A release that hashes differently must change it, and then rewrites each
/// object once.
const DIGEST_VERSION: &str = "v1";

/// The metadata that the API server sets. It appears in the output of `kubectl get -o yaml`, and must not be
/// applied.
pub const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// Labels and annotations that tools and controllers add to a live object. They are dropped from a manifest,
/// which may have been exported from a cluster.
const NOTES_OF_TOOLS: [(&str, &str); 9] = [
    ("annotations", "deployment.kubernetes.io/revision"),
    ("annotations", "deprecated.daemonset.template.generation"),
    ("annotations", "kubectl.kubernetes.io/last-applied-configuration"),
    ("annotations", "kubesettle.dev/config"),
    ("annotations", rewritten::REWRITTEN_ANNOTATION),
    ("annotations", selector_keys::SELECTOR_KEYS_ANNOTATION),
    ("annotations", SHARED_ANNOTATION),
    ("annotations", admission::UNPROVED_ANNOTATION),
    ("labels", PART_OF),
];

/// An object as Settle wants it to be: its manifest, cleaned up, with the owner label and the digest added.
#[derive(Clone)]
pub struct Desired {
    body: Value,
    pub(crate) release: Option<Arc<ReleaseMark>>,
    /// The digests of the ConfigMaps and Secrets that it reads, if it is a workload that restarts when they change.
    pub config: Option<ConfigDigests>,
    /// The key for the digests of Secrets, if the run has one.
    pub digest_key: Option<Vec<u8>>,
}

impl Desired {
    /// Prepares `object` to be applied in `namespace`, which overrides the manifest's and is empty for a
    /// cluster-scoped object.
    pub fn new(object: &Object, namespace: &str, owner_label: &OwnerLabel) -> Self {
        let mut body = object.body.clone();
        drop_nulls(&mut body);
        remove(&mut body, "status");
        let metadata = &mut body["metadata"];
        for field in SERVER_METADATA {
            remove(metadata, field);
        }
        remove(metadata, "namespace");
        if !namespace.is_empty() {
            metadata["namespace"] = namespace.into();
        }
        for (map, key) in NOTES_OF_TOOLS {
            if let Some(map) = metadata.get_mut(map) {
                remove(map, key);
            }
        }
        metadata["labels"][owner_label.key] = owner_label.value.as_str().into();
        // A digest that the manifest brings along must not feed into the new one.
        metadata["annotations"][DIGEST_ANNOTATION] = "".into();

        match object.id.kind.pair() {
            kinds::SECRET => fold_string_data(&mut body),
            // A controller fills in these rules, and applying the manifest's would empty them again.
            (kinds::RBAC, "ClusterRole") if body["aggregationRule"].is_object() => {
                remove(&mut body, "rules");
            }
            _ => {}
        }
        body["metadata"]["annotations"][DIGEST_ANNOTATION] = digest(&body).into();
        // The digest leaves these marks out, so that a Job which has completed does not run again once it gets them.
        if let Some(mark) = &object.release {
            mark.release.mark(&mut body);
        }
        Self { body, release: object.release.clone(), config: None, digest_key: None }
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    pub fn digest(&self) -> &str {
        self.body.annotation(DIGEST_ANNOTATION).unwrap_or_default()
    }

    /// Returns the body to send, with the config digests added and with the values that a webhook has rewritten, and
    /// the names of any changed config that restarts `live`. It fails if a newer Settle has written its records on `live`.
    pub fn stamped(&self, live: Option<&Value>) -> Result<(Cow<'_, Value>, Vec<String>), String> {
        let mut body = Cow::Borrowed(&self.body);
        if let Some(live) = live.filter(|live| live.annotation(rewritten::REWRITTEN_ANNOTATION).is_some()) {
            rewritten::substitute(body.to_mut(), live, self.digest_key.as_deref())?;
        }
        let changed = match &self.config {
            Some(config) => config.stamp(body.to_mut(), live)?,
            None => Vec::new(),
        };
        Ok((body, changed))
    }

    /// Returns the body to send if the object does not exist yet.
    pub fn for_creation(&self) -> Value {
        let mut body = self.stamped(None).map_or_else(|_| self.body.clone(), |(body, _)| body.into_owned());
        selector_keys::record(&self.body, &mut body);
        body
    }

    /// Returns true if applying this would restart the pods of `live` because their config has changed.
    pub fn restarts(&self, live: &Value) -> bool {
        self.stamped(Some(live)).is_ok_and(|(_, changed)| !changed.is_empty())
    }

    /// Returns true if `live` was last written from this manifest and this config. It may have drifted since.
    pub fn was_applied_to(&self, live: &Value) -> bool {
        live.annotation(DIGEST_ANNOTATION) == Some(self.digest())
            && self.agrees_on_release(live)
            && !chart::must_run_again(&self.body, live)
            && self
                .stamped(Some(live))
                .is_ok_and(|(body, _)| self.config.is_none() || config_digest::same_record(&body, live))
    }

    /// Returns false if `live` is marked for another release than it should be, or has fields to take over from Helm.
    fn agrees_on_release(&self, live: &Value) -> bool {
        match &self.release {
            Some(mark) => {
                ReleaseId::of(live).as_ref() == Some(&mark.release)
                    && !(mark.follows_helm && ownership::was_written_by_helm(live))
            }
            None => ReleaseId::of(&self.body).is_some() || !ownership::has_our_release_mark(live),
        }
    }

    /// Returns true if applying this is sure to leave `live` as it is.
    pub fn is_met_by(&self, live: &Value) -> bool {
        self.was_applied_to(live)
            && self.stamped(Some(live)).is_ok_and(|(body, _)| differences(&body, live).is_empty())
    }

    /// Returns a mask for the secret values that this object has in its manifest and in the cluster.
    pub fn mask(&self, live: Option<&Value>) -> Mask {
        Mask::of_secrets(live.into_iter().chain([&self.body]))
    }
}

/// Returns the fields of `body` in which `live` may differ, as JSON pointers. These are the fields that we no
/// longer own, and any changed values of a Secret, which its digest does not cover.
pub(crate) fn differences(body: &Value, live: &Value) -> Vec<String> {
    let mut pointers = ownership::lost(body, live);
    for (key, value) in secret_data(body) {
        if live["data"][key].text() != value.text() {
            let changed = pointer::child("/data", key);
            if !pointers.contains(&changed) {
                pointers.push(changed);
            }
        }
    }
    pointers
}

/// Removes null fields at every depth. Templates leave them behind and kubectl drops them, but server-side
/// apply would refuse or store them.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn remove(map: &mut Value, key: &str) -> Option<Value> {
    map.as_object_mut()?.remove(key)
}

/// Returns the entries of a Secret's `data`, and none for any other kind.
fn secret_data(body: &Value) -> impl Iterator<Item = (&String, &Value)> {
    body["data"].fields().filter(|_| is_secret(body))
}

/// Moves a Secret's `stringData` into `data`, and strips line breaks from the base64. Server-side apply does
/// not track `stringData`, so a key that is dropped from it would stay in the Secret.
fn fold_string_data(secret: &mut Value) {
    if let Some(data) = secret.get_mut("data").and_then(Value::as_object_mut) {
        for value in data.values_mut() {
            *value = value.text().replace(['\r', '\n'], "").into();
        }
    }
    for (key, value) in remove(secret, "stringData").unwrap_or_default().fields() {
        secret["data"][key] = BASE64_STANDARD.encode(value.text()).into();
    }
}

/// Returns the digest of a manifest. That of a Secret covers its keys but not its values, so that it cannot
/// be used to guess them.
fn digest(body: &Value) -> String {
    let text = if is_secret(body) {
        let mut shape = body.clone();
        shape["data"] = json!(secret_data(body).map(|(key, _)| key).collect::<Vec<_>>());
        shape.to_string()
    } else {
        body.to_string()
    };
    format!("{DIGEST_VERSION}:{}", hex::encode(&Sha256::digest(text)[..16]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{event::Reporter, manifest};

    fn desired(text: &str) -> Desired {
        let objects = manifest::decode("t", text.as_bytes(), &Reporter::silent()).unwrap();
        Desired::new(&objects[0], "shop", &OwnerLabel::unnamed())
    }

    fn secret(data: &str) -> Desired {
        desired(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {data}}}"))
    }

    #[test]
    fn a_digest_says_nothing_about_secret_values() {
        assert_eq!(secret("{pin: one}").digest(), secret("{pin: two}").digest());
        assert_ne!(secret("{pin: one}").digest(), secret("{puk: one}").digest());
    }

    #[test]
    fn secret_values_are_masked_in_both_spellings() {
        assert_eq!(secret("{pin: hunter2}").mask(None).text("bad: hunter2, aHVudGVyMg=="), "bad: ***, ***");
    }

    /// The digest is stored in clusters. If it changes, every user's next run rewrites every object.
    #[test]
    fn the_digest_is_stable_and_ignores_key_order_and_server_fields() {
        let plain = desired("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: p, b: q}}");
        let noisy = desired(
            "{data: {b: q, a: p}, status: {}, metadata: {uid: u, name: c}, kind: ConfigMap, apiVersion: v1}",
        );
        assert_eq!(plain.digest(), noisy.digest());
        insta::assert_snapshot!(plain.digest(), @"v1:e6ce69b42cf1b8b853d28ccae18b5b25");
    }
}
