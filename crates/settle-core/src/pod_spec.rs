//! The pods that an object stands for, and what they refer to.

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, kinds};

/// Where a pod template can be: a Pod itself, a workload, a CronJob, a PodTemplate.
const TEMPLATES: [&str; 4] = ["", "/spec/template", "/spec/jobTemplate/spec/template", "/template"];

/// The pod template of any kind that has one in a usual place, custom kinds included.
pub fn template(object: &Value) -> Option<&Value> {
    object.pointer(template_pointer(object)?)
}

pub fn template_pointer(object: &Value) -> Option<&'static str> {
    TEMPLATES
        .into_iter()
        .find(|at| object.pointer(at).is_some_and(|template| template["spec"]["containers"].is_array()))
}

/// Whether a live workload has made a pod from its present template. True of any other object.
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

/// Init containers, then the others.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

pub fn service_account(spec: &Value) -> &str {
    let names = [spec["serviceAccountName"].text(), spec["serviceAccount"].text()];
    names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
}

/// One use of a ConfigMap or Secret by a pod.
#[derive(Debug, PartialEq)]
pub struct ConfigRef {
    pub id: ObjectId,
    /// The pod can start without it.
    pub optional: bool,
    /// The keys that its containers see. `None` means all, and a pull secret has none.
    pub keys: Option<Vec<String>>,
    /// The pod cannot start without each of them, as it can when only a `subPath` names them.
    pub needs_its_keys: bool,
}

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

/// A volume's `items` and its mounts' `subPath`s both narrow what is seen. A volume that no container
/// mounts may be for one that a webhook adds.
fn mounted_keys(spec: &Value, volume: &Value, source: &Value) -> Option<Vec<String>> {
    let mounts = containers(spec)
        .flat_map(|container| container["volumeMounts"].items())
        .filter(|mount| mount["name"] == volume["name"]);
    let paths: Option<Vec<&str>> =
        mounts.map(|mount| mount["subPath"].as_str().filter(|path| !path.is_empty())).collect();
    let paths = paths.filter(|paths| !paths.is_empty());
    match source["items"].items() {
        [] => paths.map(|paths| paths.into_iter().map(Into::into).collect()),
        items => {
            let is_mounted = |item: &&Value| {
                paths.iter().all(|paths| paths.iter().any(|path| item["path"].text().starts_with(path)))
            };
            Some(items.iter().filter(is_mounted).map(|item| item["key"].text().into()).collect())
        }
    }
}

/// The statuses of a pod's init containers, then of the others.
pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["status"]["initContainerStatuses"].items().iter().chain(pod["status"]["containerStatuses"].items())
}

/// The claims that a pod mounts, by name.
pub fn claims(pod: &Value) -> impl Iterator<Item = String> {
    pod["spec"]["volumes"].items().iter().filter_map(|volume| {
        match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(name) => Some(name.to_owned()),
            None => {
                volume["ephemeral"].is_object().then(|| format!("{}-{}", pod.name(), volume["name"].text()))
            }
        }
    })
}

/// The workload that a pod belongs to. A Deployment's ReplicaSet is passed over.
pub fn workload_of(pod: &Value) -> Option<ObjectId> {
    let owner = pod.controller()?;
    let (kind, name) = (GroupKind::of(owner), owner["name"].text());
    let deployment =
        pod.label("pod-template-hash").and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
    Some(match deployment.filter(|_| kind.pair() == kinds::REPLICA_SET) {
        Some(name) => ObjectId::new("apps", "Deployment", pod.namespace(), name),
        None => ObjectId { kind, namespace: pod.namespace().into(), name: name.into() },
    })
}
