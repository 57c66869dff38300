//! The body that is sent for an object, and whether a live object already matches it.
//!
//! Two things can make a write necessary. The manifest may have changed, which a digest in an
//! annotation shows. Or someone may have changed a field that we set, which [`ownership`] shows.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Json, Object, chart,
    config_digest::{self, ConfigDigests},
    kinds,
    mask::Mask,
    ownership,
};

pub const DIGEST_ANNOTATION: &str = "kubesettle.dev/applied";
/// Leads every digest. A release that hashes differently changes it, and so rewrites each object once.
const DIGEST_VERSION: &str = "v1";

/// What `kubectl get -o yaml` adds, and an apply must not carry.
pub const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// What tools and controllers have noted on an object that was read from a cluster.
const RECORDS: [(&str, &str); 5] = [
    ("annotations", "deployment.kubernetes.io/revision"),
    ("annotations", "deprecated.daemonset.template.generation"),
    ("annotations", "kubectl.kubernetes.io/last-applied-configuration"),
    ("annotations", "kubesettle.dev/config"),
    ("labels", PART_OF),
];

pub const PART_OF: &str = "applyset.kubernetes.io/part-of";

/// The label that marks an object as ours, and scopes the watches.
#[derive(Debug, Clone)]
pub struct OwnerLabel {
    pub key: &'static str,
    pub value: String,
}

impl OwnerLabel {
    /// For objects that belong to no set.
    pub fn unnamed() -> Self {
        Self { key: "kubesettle.dev/managed", value: "true".into() }
    }

    pub fn selector(&self) -> String {
        format!("{}={}", self.key, self.value)
    }

    pub fn is_on(&self, object: &Value) -> bool {
        object.label(self.key) == Some(&self.value)
    }
}

#[derive(Clone)]
pub struct Desired {
    body: Value,
    /// For a workload that restarts when its config changes.
    pub config: Option<ConfigDigests>,
}

impl Desired {
    /// `namespace` is empty for a cluster-scoped object, whatever its manifest says.
    pub fn new(object: &Object, namespace: &str, owner_label: &OwnerLabel) -> Self {
        let mut body = object.body.clone();
        drop_nulls(&mut body);
        remove(&mut body, "status");
        let metadata = &mut body["metadata"];
        SERVER_METADATA.iter().chain(&["namespace"]).for_each(|field| drop(remove(metadata, field)));
        if !namespace.is_empty() {
            metadata["namespace"] = namespace.into();
        }
        for (map, key) in RECORDS {
            metadata.get_mut(map).map(|map| remove(map, key));
        }
        metadata["labels"][owner_label.key] = owner_label.value.as_str().into();
        metadata["annotations"][DIGEST_ANNOTATION] = "".into();

        match object.id.kind.pair() {
            ("", "Secret") => fold_string_data(&mut body),
            // A controller fills in these rules, and applying the manifest's would empty them again.
            (kinds::RBAC, "ClusterRole") if body["aggregationRule"].is_object() => {
                drop(remove(&mut body, "rules"))
            }
            _ => {}
        }
        body["metadata"]["annotations"][DIGEST_ANNOTATION] = digest(&body).into();
        Self { body, config: None }
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    pub fn digest(&self) -> &str {
        self.body.annotation(DIGEST_ANNOTATION).unwrap_or_default()
    }

    /// The body to send over `live`, and the names of the config that restarts it.
    pub fn stamped(&self, live: Option<&Value>) -> Result<(Cow<'_, Value>, Vec<String>), String> {
        let mut body = Cow::Borrowed(&self.body);
        let causes = self.config.as_ref().map(|config| config.stamp(body.to_mut(), live)).transpose()?;
        Ok((body, causes.unwrap_or_default()))
    }

    /// Whether changed config would restart `live`.
    pub fn restarts(&self, live: &Value) -> bool {
        self.stamped(Some(live)).is_ok_and(|(_, changed)| !changed.is_empty())
    }

    /// Whether `live` was written from this manifest and this config. It may have drifted since.
    pub fn was_applied_to(&self, live: &Value) -> bool {
        live.annotation(DIGEST_ANNOTATION) == Some(self.digest())
            && !chart::must_run_again(&self.body, live)
            && self
                .stamped(Some(live))
                .is_ok_and(|(body, _)| self.config.is_none() || config_digest::same_record(&body, live))
    }

    /// Whether applying this is sure to leave `live` as it is.
    pub fn is_met_by(&self, live: &Value) -> bool {
        self.was_applied_to(live)
            && self.stamped(Some(live)).is_ok_and(|(body, _)| differences(&body, live).is_empty())
    }

    /// Masks this object's secret values, and those that it has in the cluster.
    pub fn mask(&self, live: Option<&Value>) -> Mask {
        let mut mask = Mask::default();
        live.into_iter()
            .chain([&self.body])
            .filter(|body| is_secret(body))
            .for_each(|secret| mask.add(secret));
        mask
    }
}

/// Where `live` may not be as `body` has it, as JSON pointers into `body`. A Secret's values are not in
/// its digest, so they are compared as well.
pub(crate) fn differences(body: &Value, live: &Value) -> Vec<String> {
    let mut pointers = ownership::lost(body, live);
    let values = secret_data(body).filter(|(key, value)| live["data"][key].text() != value.text());
    let values: Vec<String> = values
        .map(|(key, _)| format!("/data/{}", ownership::escape(key)))
        .filter(|pointer| !pointers.contains(pointer))
        .collect();
    pointers.extend(values);
    pointers
}

/// Templates leave nulls behind. kubectl drops them, and server-side apply would refuse or keep them.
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

pub(crate) fn is_secret(body: &Value) -> bool {
    body["kind"] == "Secret" && body["apiVersion"] == "v1"
}

fn secret_data(body: &Value) -> impl Iterator<Item = (&String, &Value)> {
    body["data"].fields().filter(|_| is_secret(body))
}

/// Server-side apply does not track `stringData`: a key dropped from it would stay in the Secret.
fn fold_string_data(secret: &mut Value) {
    if let Some(data) = secret.get_mut("data").and_then(Value::as_object_mut) {
        data.values_mut().for_each(|value| *value = value.text().replace(['\r', '\n'], "").into());
    }
    for (key, value) in remove(secret, "stringData").unwrap_or_default().fields() {
        secret["data"][key] = BASE64_STANDARD.encode(value.text()).into();
    }
}

/// A Secret's digest leaves out its values, so that it cannot be used to guess them.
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

    /// Stored in clusters: a change here makes every user's next run rewrite every object.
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
