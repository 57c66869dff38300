//! The pods that an object stands for, and what they refer to.

use serde_json::Value;

use crate::{Json, ObjectId};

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
