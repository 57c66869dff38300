//! What the injector adds to a pod. It overrides nothing, so doing it twice is doing it once.

use serde_json::{Value, json};

use super::{ENV_SECRET, FOLDER, MARK, NAME, PULL_SECRET, SKIP_LABEL, Settings};
use crate::Json;

/// A JSON patch, which is empty if the pod needs nothing.
pub fn patch(pod: &Value, settings: &Settings) -> Vec<Value> {
    // A mirror pod may not refer to Secrets.
    if pod.label(SKIP_LABEL).is_some() || pod.annotation("kubernetes.io/config.mirror").is_some() {
        return Vec::new();
    }
    let mut patch = Patch { pod, operations: Vec::new() };
    for list in ["initContainers", "containers"] {
        for (index, container) in pod["spec"][list].items().iter().enumerate() {
            patch.container(&format!("/spec/{list}/{index}"), container, settings);
        }
    }
    // Everything is optional, so that pods can still start once the addon is gone.
    let volume = json!({"name": NAME, "secret": {"secretName": NAME, "optional": true}});
    patch.append("/spec/volumes", "name", (!settings.files.is_empty()).then_some(volume));
    patch.append(
        "/spec/imagePullSecrets",
        "name",
        settings.registry.as_ref().map(|_| json!({"name": PULL_SECRET})),
    );
    if pod.annotation(MARK).is_none() {
        let annotations =
            pod["metadata"]["annotations"].fields().map(|(key, value)| (key.as_str(), value.clone()));
        patch.set("/metadata/annotations", annotations.chain([(MARK, "injected".into())]).collect());
    }
    patch.operations
}

struct Patch<'a> {
    pod: &'a Value,
    operations: Vec<Value>,
}

impl Patch<'_> {
    fn set(&mut self, pointer: &str, value: Value) {
        self.operations.push(json!({"op": "add", "path": pointer, "value": value}));
    }

    /// Adds those of `items` whose `key` is not in the list yet.
    fn append(&mut self, pointer: &str, key: &str, items: impl IntoIterator<Item = Value>) {
        let present = self.pod.pointer(pointer).map(Json::items).unwrap_or_default();
        let new: Vec<Value> =
            items.into_iter().filter(|item| !present.iter().any(|other| other[key] == item[key])).collect();
        if !new.is_empty() {
            self.set(pointer, present.iter().cloned().chain(new).collect());
        }
    }

    fn container(&mut self, at: &str, container: &Value, settings: &Settings) {
        let mut mounts = Vec::from_iter(
            (!settings.files.is_empty())
                .then(|| json!({"name": NAME, "mountPath": FOLDER, "readOnly": true})),
        );
        let elsewhere =
            settings.files.iter().filter_map(|(name, file)| Some((name, file.mount_path.as_ref()?)));
        mounts.extend(
            elsewhere.map(
                |(name, path)| json!({"name": NAME, "mountPath": path, "subPath": name, "readOnly": true}),
            ),
        );
        self.append(&format!("{at}/volumeMounts"), "mountPath", mounts);

        let ours = json!({"secretRef": {"name": ENV_SECRET, "optional": true}});
        match container["envFrom"].items() {
            _ if settings.plain_env.is_empty() && settings.secret_env.is_empty() => {}
            [] => {
                let plain = settings
                    .plain_env
                    .iter()
                    .map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
                let secret = settings.secret_env.keys().map(|name| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": ENV_SECRET, "key": name, "optional": true}}}));
                self.append(&format!("{at}/env"), "name", plain.chain(secret));
            }
            // `env` would override the container's own sources, and a first source does not.
            sources if !sources.contains(&ours) => self
                .set(&format!("{at}/envFrom"), [ours].into_iter().chain(sources.iter().cloned()).collect()),
            _ => {}
        }
    }
}
