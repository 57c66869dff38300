//! The pods that an object stands for, and what they refer to.

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, kinds};

/// Where a pod template can be: a Pod itself, a workload, a CronJob, a PodTemplate.
const TEMPLATES: [&str; 4] = ["", "/spec/template", "/spec/jobTemplate/spec/template", "/template"];

/// The pod template of any kind that has one in a usual place, custom kinds included.
pub fn template(object: &Value) -> Option<&Value> {
    TEMPLATES
        .iter()
        .filter_map(|at| object.pointer(at))
        .find(|template| template["spec"]["containers"].is_array())
}

/// Init containers, then the others.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

pub fn service_account(spec: &Value) -> &str {
    let names = [spec["serviceAccountName"].text(), spec["serviceAccount"].text()];
    names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
}

/// A ConfigMap or Secret that a pod reads.
#[derive(Debug, PartialEq)]
pub struct ConfigRef {
    pub id: ObjectId,
    /// The pod can start without it.
    pub optional: bool,
}

pub fn config_refs(spec: &Value, namespace: &str) -> Vec<ConfigRef> {
    let mut refs = Vec::new();
    let mut add = |kind: &str, source: &Value, always_optional: bool| {
        if let Some(name) = source["name"].as_str().or(source["secretName"].as_str()) {
            let optional = always_optional || source["optional"] == true;
            refs.push(ConfigRef { id: ObjectId::new("", kind, namespace, name), optional });
        }
    };
    for container in containers(spec) {
        for variable in container["env"].items() {
            add("ConfigMap", &variable["valueFrom"]["configMapKeyRef"], false);
            add("Secret", &variable["valueFrom"]["secretKeyRef"], false);
        }
        for source in container["envFrom"].items() {
            add("ConfigMap", &source["configMapRef"], false);
            add("Secret", &source["secretRef"], false);
        }
    }
    for volume in spec["volumes"].items() {
        for source in volume["projected"]["sources"].items().iter().chain([volume]) {
            add("ConfigMap", &source["configMap"], false);
            add("Secret", &source["secret"], false);
        }
        add("Secret", &volume["csi"]["nodePublishSecretRef"], false);
    }
    for secret in spec["imagePullSecrets"].items() {
        add("Secret", secret, true);
    }
    refs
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
