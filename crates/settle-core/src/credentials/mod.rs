//! The built-in addon that gives pods a developer's cloud credentials.
//!
//! The cluster file's [`Spec`] and the files that it names become [`Settings`]. From those come the addon's
//! own [`objects`], the Secrets that the injector keeps in each namespace, and the [`patch`] for each pod.

mod objects;
mod patch;
mod spec;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{
    objects::{Host, objects},
    patch::patch,
    spec::{Developer, Spec},
};
use crate::{
    Json, ObjectId,
    admission::{self, NAME_LABEL},
    selector,
};

/// Of the addon's namespace, its webhook configuration, and the Secret that holds the files.
pub const NAME: &str = "settle-credentials";
pub const ENV_SECRET: &str = "settle-credentials-env";
pub const PULL_SECRET: &str = "settle-credentials-registry";
pub const SECRETS: [&str; 3] = [NAME, ENV_SECRET, PULL_SECRET];
/// The annotation on a pod that has them, and the label on the injector's Secrets.
pub const MARK: &str = "kubesettle.dev/credentials";
/// On a pod or a namespace that is to have none.
pub const SKIP_LABEL: &str = "kubesettle.dev/skip-credentials";
/// Ends the name of each of its webhooks.
pub const WEBHOOK_DOMAIN: &str = ".credentials.kubesettle.dev";
pub const SERVICE_HOST: &str = "injector.settle-credentials.svc";
const FOLDER: &str = "/var/run/secrets/kubesettle.dev";
const FORMAT: u64 = 1;

pub fn configuration_id() -> ObjectId {
    ObjectId::new(admission::MUTATING.0, admission::MUTATING.1, "", NAME)
}

/// All that the injector is told. It holds secrets, and so has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    format: u64,
    /// By name.
    files: BTreeMap<String, File>,
    /// Paths and project names, which may stand in a pod's spec.
    plain_env: BTreeMap<String, String>,
    secret_env: BTreeMap<String, String>,
    pub registry: Option<Registry>,
    /// A namespace is eligible if any of these selects it.
    selectors: Vec<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    /// In base64.
    content: String,
    mount_path: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Registry {
    hosts: Vec<String>,
    username: String,
    pub token: TokenSource,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TokenSource {
    /// It prints a token that lasts this long.
    Command { words: Vec<String>, folder: Option<String>, lifetime_seconds: u64 },
    /// Application default credentials.
    Google(Value),
}

impl Settings {
    pub fn to_bytes(&self) -> Vec<u8> {
        json!(self).to_string().into_bytes()
    }

    /// The errors quote nothing, since any part may be a secret.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let stored: Value = serde_json::from_slice(bytes).map_err(|_| "they are not JSON")?;
        crate::refuse_newer("their file", &stored["format"], FORMAT).map_err(|error| error.message)?;
        Self::deserialize(stored).map_err(|_| "they are damaged".into())
    }

    pub fn is_eligible(&self, namespace: &Value) -> bool {
        !namespace.is_terminating()
            && self
                .selectors
                .iter()
                .any(|selector| selector::matches(selector, &namespace["metadata"]["labels"]))
    }

    /// The Secrets that an eligible namespace is to have.
    pub fn secrets(&self, namespace: &str, token: Option<&str>) -> Vec<Value> {
        let secret = |name: &str, kind: &str, data: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace, "labels": {MARK: "copy"}}, "type": kind, "data": data});
        let files = self.files.iter().map(|(name, file)| (name.clone(), file.content.clone())).collect();
        let variables = self
            .plain_env
            .iter()
            .chain(&self.secret_env)
            .map(|(name, value)| (name.clone(), BASE64_STANDARD.encode(value)))
            .collect();
        let login = self.registry.as_ref().zip(token).map(|(Registry { hosts, username, .. }, token)| {
            let entry = json!({"username": username, "password": token, "auth": BASE64_STANDARD.encode(format!("{username}:{token}"))});
            let config = json!({"auths": hosts.iter().map(|host| (host.clone(), entry.clone())).collect::<Value>()});
            secret(PULL_SECRET, "kubernetes.io/dockerconfigjson", json!({".dockerconfigjson": BASE64_STANDARD.encode(config.to_string())}))
        });
        let mut secrets = vec![secret(NAME, "Opaque", files), secret(ENV_SECRET, "Opaque", variables)];
        secrets.retain(|secret| secret["data"].fields().next().is_some());
        secrets.extend(login);
        secrets
    }
}

/// Narrows a selector to the namespaces that may be touched at all.
fn within_bounds(mut selector: Value) -> Value {
    let bounds = [
        json!({"key": NAME_LABEL, "operator": "NotIn", "values": ["kube-system", "kube-public", "kube-node-lease", NAME]}),
        json!({"key": SKIP_LABEL, "operator": "DoesNotExist"}),
    ];
    selector["matchExpressions"] =
        selector["matchExpressions"].items().iter().cloned().chain(bounds).collect();
    selector
}

/// A service account's pull secrets with or without ours, unless that is how they are.
pub fn pull_secrets(account: &Value, with_ours: bool) -> Option<Value> {
    let (ours, listed) = (json!({"name": PULL_SECRET}), account["imagePullSecrets"].items());
    let others = listed.iter().filter(|entry| **entry != ours).cloned();
    (listed.contains(&ours) != with_ours).then(|| others.chain(with_ours.then(|| ours.clone())).collect())
}

#[cfg(test)]
mod tests;
