//! Works out what the injector adds to pods and service accounts. It overrides nothing, so a second pass
//! changes nothing.

use serde_json::{Value, json};

use super::{
    names::{ENV_SECRET, FOLDER, INJECTED_KEY, NAME, PULL_SECRET, SKIP_LABEL},
    settings::Settings,
};
use crate::Json;

/// Returns the JSON patch operations that give a pod the credentials. There are none if it already has them
/// or is to be skipped.
pub fn patch(pod: &Value, settings: &Settings) -> Vec<Value> {
    // A mirror pod may not refer to Secrets.
    if pod.label(SKIP_LABEL).is_some() || pod.annotation("kubernetes.io/config.mirror").is_some() {
        return Vec::new();
    }
    let mut patch = Patch { pod, operations: Vec::new() };
    for list in ["initContainers", "containers"] {
        for (index, container) in pod["spec"][list].items().iter().enumerate() {
            let at = format!("/spec/{list}/{index}");
            patch.add_mounts(&at, settings);
            patch.add_variables(&at, container, settings);
        }
    }
    // Everything is optional, so that pods can still start once the addon is gone.
    if !settings.files.is_empty() {
        let volume = json!({"name": NAME, "secret": {"secretName": NAME, "optional": true}});
        patch.append("/spec/volumes", "name", [volume]);
    }
    if settings.registry.is_some() {
        patch.append("/spec/imagePullSecrets", "name", [json!({"name": PULL_SECRET})]);
    }
    if pod.annotation(INJECTED_KEY).is_none() {
        let annotations =
            pod["metadata"]["annotations"].fields().map(|(key, value)| (key.as_str(), value.clone()));
        patch.set("/metadata/annotations", annotations.chain([(INJECTED_KEY, "injected".into())]).collect());
    }
    patch.operations
}

/// The JSON patch operations that have been collected for one pod.
struct Patch<'a> {
    pod: &'a Value,
    operations: Vec<Value>,
}

impl Patch<'_> {
    fn set(&mut self, pointer: &str, value: Value) {
        self.operations.push(json!({"op": "add", "path": pointer, "value": value}));
    }

    /// Appends to the list at `pointer` those of `items` for which it has no item with the same `key` yet.
    fn append(&mut self, pointer: &str, key: &str, items: impl IntoIterator<Item = Value>) {
        let present = self.pod.pointer(pointer).map(Json::items).unwrap_or_default();
        let new: Vec<Value> =
            items.into_iter().filter(|item| !present.iter().any(|other| other[key] == item[key])).collect();
        if !new.is_empty() {
            self.set(pointer, present.iter().cloned().chain(new).collect());
        }
    }

    /// Mounts the files in the container at the pointer `at`.
    fn add_mounts(&mut self, at: &str, settings: &Settings) {
        if settings.files.is_empty() {
            return;
        }
        let mut mounts = vec![json!({"name": NAME, "mountPath": FOLDER, "readOnly": true})];
        for (name, file) in &settings.files {
            if let Some(path) = &file.mount_path {
                mounts.push(json!({"name": NAME, "mountPath": path, "subPath": name, "readOnly": true}));
            }
        }
        self.append(&format!("{at}/volumeMounts"), "mountPath", mounts);
    }

    /// Gives the variables to the container at the pointer `at`.
    fn add_variables(&mut self, at: &str, container: &Value, settings: &Settings) {
        if settings.plain_env.is_empty() && settings.secret_env.is_empty() {
            return;
        }
        let sources = container["envFrom"].items();
        if sources.is_empty() {
            let mut variables = Vec::new();
            for (name, value) in settings.plain_variables() {
                variables.push(json!({"name": name, "value": value.replace('$', "$$")}));
            }
            for name in settings.secret_env.keys() {
                let reference = json!({"name": ENV_SECRET, "key": name, "optional": true});
                variables.push(json!({"name": name, "valueFrom": {"secretKeyRef": reference}}));
            }
            self.append(&format!("{at}/env"), "name", variables);
            return;
        }
        // `env` would override the container's own sources. A source that comes before them does not.
        let ours = json!({"secretRef": {"name": ENV_SECRET, "optional": true}});
        if !sources.contains(&ours) {
            self.set(&format!("{at}/envFrom"), [ours].into_iter().chain(sources.iter().cloned()).collect());
        }
    }
}

/// Returns a service account's `imagePullSecrets` with ours added or removed, as `with_ours` says. Returns
/// `None` if they are already so.
pub fn pull_secrets(account: &Value, with_ours: bool) -> Option<Value> {
    let ours = json!({"name": PULL_SECRET});
    let mut listed = account["imagePullSecrets"].items().to_vec();
    if listed.contains(&ours) == with_ours {
        return None;
    }
    if with_ours {
        listed.push(ours);
    } else {
        listed.retain(|entry| *entry != ours);
    }
    Some(listed.into())
}
