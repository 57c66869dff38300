//! The injector's settings: the credentials themselves, and which namespaces get them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names::{
    ENV_SECRET, FOLDER, GOOGLE_PROJECT_VARIABLES, INJECTED_KEY, NAME, PROJECT_ID, PULL_SECRET,
};
use crate::{Error, Json, Result, selector};

/// The version of the settings that this release writes.
pub(super) const FORMAT: u64 = 1;
/// The most that the settings may take. They must fit in a Secret, which encodes their base64 once more.
const MAX_BYTES: usize = 512 << 10;

/// Everything that the injector needs to know. It holds secrets, and so does not implement `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub(super) format: u64,
    /// The files to mount, by name.
    pub(super) files: BTreeMap<String, File>,
    /// Variables that hold only paths and project names, and so may be written into a pod's spec.
    pub(super) plain_env: BTreeMap<String, String>,
    /// Variables whose values pods get only through a Secret.
    pub(super) secret_env: BTreeMap<String, String>,
    pub registry: Option<Registry>,
    /// A namespace gets the credentials if any of these label selectors matches it.
    pub(super) selectors: Vec<Value>,
}

/// A file of credentials.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct File {
    /// Its contents in base64.
    pub(super) content: String,
    /// A path at which it is mounted besides the usual folder.
    pub(super) mount_path: Option<String>,
}

/// The login for the image registries at `hosts`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registry {
    pub(super) hosts: Vec<String>,
    pub(super) username: String,
    pub token: TokenSource,
}

/// Where the injector gets a token for the registry.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TokenSource {
    /// A command, run in `folder`, that prints a token which is valid for `lifetime_seconds`.
    Command { words: Vec<String>, folder: Option<String>, lifetime_seconds: u64 },
    /// Google's application default credentials, which are exchanged for a token.
    Google(Value),
}

impl Settings {
    pub fn to_bytes(&self) -> Vec<u8> {
        json!(self).to_string().into_bytes()
    }

    /// Parses what [`Self::to_bytes`] wrote. Its errors quote nothing, since any part may be a secret.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let stored: Value = serde_json::from_slice(bytes).map_err(|_| "they are not JSON")?;
        crate::refuse_newer("their file", &stored["format"], FORMAT).map_err(|error| error.message)?;
        Self::deserialize(stored).map_err(|_| "they are damaged".into())
    }

    /// Returns true if this Namespace is to get the credentials.
    pub fn is_eligible(&self, namespace: &Value) -> bool {
        !namespace.is_terminating()
            && self
                .selectors
                .iter()
                .any(|selector| selector::matches(selector, &namespace["metadata"]["labels"]))
    }

    /// Returns the variables that may be written into a pod's spec.
    ///
    /// [`PROJECT_ID`] is derived here and not stored, since any change to the stored settings restarts the injector, and
    /// an upgrade of Settle must not.
    pub(super) fn plain_variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.plain_env.clone();
        let project = GOOGLE_PROJECT_VARIABLES.iter().find_map(|name| self.plain_env.get(*name));
        if let Some(project) = project.filter(|_| !self.secret_env.contains_key(PROJECT_ID)) {
            variables.entry(PROJECT_ID.into()).or_insert_with(|| project.clone());
        }
        variables
    }

    /// Returns the Secrets that an eligible namespace should have. The pull secret is among them only if
    /// there is a `token`.
    pub fn secrets(&self, namespace: &str, token: Option<&str>) -> Vec<Value> {
        let secret = |name: &str, kind: &str, data: Value| {
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name, "namespace": namespace, "labels": {INJECTED_KEY: "copy"}},
                "type": kind,
                "data": data,
            })
        };
        let files = self.files.iter().map(|(name, file)| (name.clone(), file.content.clone())).collect();
        let variables = self.plain_variables().into_iter().chain(self.secret_env.clone());
        let variables = variables.map(|(name, value)| (name, BASE64_STANDARD.encode(value))).collect();
        let mut secrets = vec![secret(NAME, "Opaque", files), secret(ENV_SECRET, "Opaque", variables)];
        secrets.retain(|secret| secret["data"].fields().next().is_some());

        if let (Some(Registry { hosts, username, .. }), Some(token)) = (&self.registry, token) {
            let auth = BASE64_STANDARD.encode(format!("{username}:{token}"));
            let login = json!({"username": username, "password": token, "auth": auth});
            let auths: Value = hosts.iter().map(|host| (host.clone(), login.clone())).collect();
            let config = BASE64_STANDARD.encode(json!({"auths": auths}).to_string());
            secrets.push(secret(
                PULL_SECRET,
                "kubernetes.io/dockerconfigjson",
                json!({".dockerconfigjson": config}),
            ));
        }
        secrets
    }
    /// Adds a file to mount, and sets `variable` to the path at which containers will find it.
    pub(super) fn add_file(
        &mut self,
        name: &str,
        bytes: &[u8],
        variable: Option<&str>,
        mount_path: Option<String>,
    ) -> Result<()> {
        if !is_key(name) || self.files.contains_key(name) {
            return Err(Error::input(format!("`{name}` cannot name a credentials file, or names two"))
                .hint("give each file a `name` of letters, digits, `-`, `_` and `.`"));
        }
        if let Some(path) = mount_path.as_ref().filter(|path| !path.starts_with('/') || path.contains(':')) {
            return Err(Error::input(format!("`{path}` is not an absolute path to mount a file at")));
        }
        let path = mount_path.clone().unwrap_or_else(|| format!("{FOLDER}/{name}"));
        if let Some(variable) = variable {
            self.plain_env.insert(variable.into(), path);
        }
        self.files.insert(name.into(), File { content: BASE64_STANDARD.encode(bytes), mount_path });
        Ok(())
    }

    /// Checks that there is something to inject, that the variables have valid names, and that it all fits in
    /// a Secret.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(name) = self.plain_env.keys().chain(self.secret_env.keys()).find(|name| !is_key(name)) {
            Err(Error::input(format!("`{name}` cannot be the name of a variable")))
        } else if self.files.is_empty() && self.secret_env.is_empty() && self.registry.is_none() {
            Err(Error::input("there are no credentials to give")
                .hint("set `google: {}`, `files`, `env` or `registry`"))
        } else if self.to_bytes().len() > MAX_BYTES {
            Err(Error::input(format!("the credentials take more than {} KiB", MAX_BYTES >> 10)))
        } else {
            Ok(())
        }
    }
}

/// Returns true if `name` can be a key of a Secret.
fn is_key(name: &str) -> bool {
    !name.trim_start_matches('.').is_empty()
        && !name.starts_with("..")
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
