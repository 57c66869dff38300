//! Answers questions about pods and pod templates, such as which containers they have, which ConfigMaps, Secrets and
//! claims they refer to, and which workload a pod belongs to.

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, kinds};

/// The JSON pointers at which a Pod, a workload, a CronJob and a PodTemplate have their pod template.
const TEMPLATES: [&str; 4] = ["", "/spec/template", "/spec/jobTemplate/spec/template", "/template"];

/// Returns the pod template of any kind that has one in a usual place, custom kinds included. A Pod is its
/// own template.
pub fn template(object: &Value) -> Option<&Value> {
    find_template(object).map(|(_, template)| template)
}

/// Returns the JSON pointer to the object's pod template. It is empty if the object is itself a pod.
pub fn template_pointer(object: &Value) -> Option<&'static str> {
    find_template(object).map(|(at, _)| at)
}

/// This is asked of every object several times, and [`Value::pointer`] would allocate for each key.
fn find_template(object: &Value) -> Option<(&'static str, &Value)> {
    let follow = |at: &'static str| (at, at.split('/').skip(1).fold(object, |value, key| &value[key]));
    TEMPLATES.into_iter().map(follow).find(|(_, template)| template["spec"]["containers"].is_array())
}

/// Returns true if a live workload has created a pod from its current template, or wants none. It is true for
/// every other kind.
pub fn has_made_a_pod(live: &Value) -> bool {
    let counters: &[&str] = match GroupKind::of(live).pair() {
        kinds::DEPLOYMENT | kinds::STATEFUL_SET => &["updatedReplicas"],
        kinds::DAEMON_SET => &["updatedNumberScheduled"],
        kinds::REPLICA_SET => &["replicas"],
        kinds::JOB => {
            return ["active", "succeeded", "failed"].iter().any(|counter| live["status"][counter].int() > 0);
        }
        _ => return true,
    };
    let status = &live["status"];
    let wants_none = live["spec"]["replicas"] == 0 || status["desiredNumberScheduled"] == 0;
    status["observedGeneration"].int() >= live["metadata"]["generation"].int()
        && (wants_none || counters.iter().any(|counter| status[counter].int() > 0))
}

/// Returns a pod spec's init containers, followed by its other containers.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

/// Returns the name of the service account that a pod spec runs as.
pub fn service_account(spec: &Value) -> &str {
    let names = [spec["serviceAccountName"].text(), spec["serviceAccount"].text()];
    names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
}

/// One use of a ConfigMap or Secret by a pod.
#[derive(Debug, PartialEq)]
pub struct ConfigRef {
    pub id: ObjectId,
    /// Whether the pod can start without it.
    pub optional: bool,
    /// The keys that the containers see, or `None` if they see all. The list is empty for a pull secret,
    /// which no container sees.
    pub keys: Option<Vec<String>>,
    /// Whether the pod cannot start if one of `keys` is missing. It can if only a `subPath` names them.
    pub needs_its_keys: bool,
}

/// Returns every use of a ConfigMap or Secret by a pod spec: in variables, in volumes, and as a pull secret.
pub fn config_refs(spec: &Value, namespace: &str) -> Vec<ConfigRef> {
    let mut refs = Vec::new();
    let mut add = |kind: &str, source: &Value, keys: Option<Vec<String>>| {
        if let Some(name) = source["name"].as_str().or(source["secretName"].as_str()) {
            let optional = source["optional"] == true;
            let needs_its_keys = !optional && (source["key"].is_string() || source["items"].is_array());
            refs.push(ConfigRef {
                id: ObjectId::new("", kind, namespace, name),
                optional,
                keys,
                needs_its_keys,
            });
        }
    };
    for container in containers(spec) {
        for variable in container["env"].items() {
            for (kind, field) in [("ConfigMap", "configMapKeyRef"), ("Secret", "secretKeyRef")] {
                let source = &variable["valueFrom"][field];
                add(kind, source, Some(vec![source["key"].text().into()]));
            }
        }
        for source in container["envFrom"].items() {
            add("ConfigMap", &source["configMapRef"], None);
            add("Secret", &source["secretRef"], None);
        }
    }
    for volume in spec["volumes"].items() {
        for source in volume["projected"]["sources"].items().iter().chain([volume]) {
            for (kind, field) in [("ConfigMap", "configMap"), ("Secret", "secret")] {
                add(kind, &source[field], mounted_keys(spec, volume, &source[field]));
            }
        }
        add("Secret", &volume["csi"]["nodePublishSecretRef"], Some(Vec::new()));
    }
    for secret in spec["imagePullSecrets"].items() {
        add("Secret", &serde_json::json!({"name": secret["name"], "optional": true}), Some(Vec::new()));
    }
    refs
}

/// Returns the keys of a volume's `source` that containers see, or `None` if they see all. Both the source's
/// `items` and the mounts' `subPath`s narrow them. A volume that no container mounts counts as mounted whole,
/// since a webhook may add a container that does.
fn mounted_keys(spec: &Value, volume: &Value, source: &Value) -> Option<Vec<String>> {
    let sub_paths: Vec<&str> = containers(spec)
        .flat_map(|container| container["volumeMounts"].items())
        .filter(|mount| mount["name"] == volume["name"])
        .map(|mount| mount["subPath"].text())
        .collect();
    let is_mounted_whole = sub_paths.is_empty() || sub_paths.contains(&"");
    match source["items"].items() {
        [] if is_mounted_whole => None,
        [] => Some(sub_paths.into_iter().map(Into::into).collect()),
        items => {
            let is_mounted = |item: &&Value| {
                is_mounted_whole || sub_paths.iter().any(|path| item["path"].text().starts_with(path))
            };
            Some(items.iter().filter(is_mounted).map(|item| item["key"].text().into()).collect())
        }
    }
}

/// Returns true if the container `name` is an init container that runs to completion, as opposed to a sidecar.
pub(crate) fn is_plain_init_container(spec: &Value, name: &Value) -> bool {
    spec["initContainers"]
        .items()
        .iter()
        .any(|container| container["name"] == *name && container["restartPolicy"] != "Always")
}

/// Returns the statuses of a pod's init containers, followed by those of its other containers.
pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["status"]["initContainerStatuses"].items().iter().chain(pod["status"]["containerStatuses"].items())
}

/// Returns the names of the PersistentVolumeClaims that a pod mounts, including those made for its ephemeral
/// volumes.
pub fn claims(pod: &Value) -> impl Iterator<Item = String> {
    pod["spec"]["volumes"].items().iter().filter_map(|volume| {
        if let Some(name) = volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(name.to_owned())
        } else if volume["ephemeral"].is_object() {
            Some(format!("{}-{}", pod.name(), volume["name"].text()))
        } else {
            None
        }
    })
}

/// Returns the workload that controls a pod. For a Deployment's pod, that is the Deployment and not its ReplicaSet.
pub fn workload_of(pod: &Value) -> Option<ObjectId> {
    let owner = pod.controller()?;
    let kind = GroupKind::of(owner);
    let name = owner["name"].text();
    // A Deployment names each ReplicaSet after itself and the hash of the template.
    if kind.pair() == kinds::REPLICA_SET
        && let Some(hash) = pod.label("pod-template-hash")
        && let Some(deployment) = name.strip_suffix(hash).and_then(|rest| rest.strip_suffix('-'))
    {
        return Some(ObjectId::new("apps", "Deployment", pod.namespace(), deployment));
    }
    Some(ObjectId { kind, namespace: pod.namespace().into(), name: name.into() })
}
