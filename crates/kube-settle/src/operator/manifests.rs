//! The objects that install the operator. The CRD is generated from the cluster file's own types.

use serde_json::{Value, json};
use settle_core::{
    Json,
    cluster_file::{self, GROUP},
    kinds::RBAC,
};

use super::{NAME, clusters};

const NAMESPACE: &str = "settle-system";
const PORT: u16 = 8080;
const ANYTHING: &str = "x-kubernetes-preserve-unknown-fields";

pub(crate) fn manifests(image: &str) -> Vec<Value> {
    let (metadata, labels, rbac) = (
        json!({"name": NAME, "namespace": NAMESPACE}),
        json!({"app.kubernetes.io/name": NAME}),
        format!("{RBAC}/v1"),
    );
    let everywhere = json!([
        {"apiGroups": [GROUP], "resources": ["clusters"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": [GROUP], "resources": ["clusters/status"], "verbs": ["update"]},
        {"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]},
    ]);
    let at_home = json!([{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "patch", "delete"]}]);
    let grant = |kind: &str, metadata: &Value, rules: Value| {
        let subjects = json!([{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}]);
        [
            json!({"apiVersion": rbac, "kind": kind, "metadata": metadata, "rules": rules}),
            json!({"apiVersion": rbac, "kind": format!("{kind}Binding"), "metadata": metadata, "roleRef": {"apiGroup": RBAC, "kind": kind, "name": NAME}, "subjects": subjects}),
        ]
    };
    let pod = json!({
        "serviceAccountName": NAME,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "operator",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["settle", "operator", "--listen", format!("0.0.0.0:{PORT}")],
            "env": [{"name": "HOME", "value": "/tmp"}],
            "ports": [{"name": "metrics", "containerPort": PORT}],
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": PORT}, "timeoutSeconds": 5},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": PORT}, "periodSeconds": 2, "timeoutSeconds": 5},
            "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
        }],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    });
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
        "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    let basics = [
        definition(),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
    ];
    basics
        .into_iter()
        .chain(grant("ClusterRole", &json!({"name": NAME}), everywhere))
        .chain(grant("Role", &metadata, at_home))
        .chain([deployment])
        .collect()
}

fn definition() -> Value {
    let (schema, resource) = (cluster_file::schema(), clusters());
    let column = |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let columns = [
        column("Phase", "string", ".status.phase"),
        column("Ready", "string", ".status.conditions[?(@.type==\"Ready\")].status"),
        column("Message", "string", ".status.conditions[?(@.type==\"Ready\")].message"),
        column("Age", "date", ".metadata.creationTimestamp"),
    ];
    let properties = json!({"spec": structural(&schema["properties"]["spec"], &schema["definitions"]), "status": {"type": "object", ANYTHING: true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{}.{GROUP}", resource.plural)},
        "spec": {
            "group": GROUP, "scope": "Namespaced", "names": {"kind": resource.kind.kind, "plural": resource.plural},
            "versions": [{
                "name": resource.version, "served": true, "storage": true, "subresources": {"status": {}}, "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": properties}},
            }],
        },
    })
}

/// A JSON Schema in the narrower form that a CRD takes. What that cannot say is left to the operator to check.
fn structural(schema: &Value, definitions: &Value) -> Value {
    let convert = |schema: &Value| structural(schema, definitions);
    let choices = ["allOf", "anyOf", "oneOf"]
        .iter()
        .flat_map(|key| schema[key].items())
        .filter(|choice| choice["type"] != "null");
    let named = schema["$ref"].text().rsplit_once('/').map(|(_, name)| &definitions[name]);
    let choices: Vec<Value> = choices.chain(named).map(convert).collect();
    let types: Vec<&str> = schema["type"].texts().chain(schema["type"].as_str()).collect();
    let mut result = match (&choices[..], types.iter().find(|name| **name != "null")) {
        ([only], _) => only.clone(),
        ([first, ..], _) if choices.iter().all(|choice| choice["type"] == first["type"]) => {
            let properties: Value = choices
                .iter()
                .flat_map(|choice| choice["properties"].fields())
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
            if first["type"] == "object" {
                json!({"type": "object", "properties": properties})
            } else {
                json!({"type": first["type"], "enum": schema["oneOf"].items().iter().flat_map(|choice| choice["enum"].items().iter().chain(choice.get("const"))).cloned().collect::<Value>()})
            }
        }
        ([], Some(&"array")) => json!({"type": "array", "items": convert(&schema["items"])}),
        ([], Some(&"object")) if schema["properties"].is_object() => {
            json!({"type": "object", "properties": schema["properties"].fields().map(|(key, value)| (key.clone(), convert(value))).collect::<Value>()})
        }
        ([], Some(&"object")) if schema["additionalProperties"].is_object() => {
            let mut values = convert(&schema["additionalProperties"]);
            values["nullable"] =
                schema["additionalProperties"]["type"].texts().any(|name| name == "null").into();
            json!({"type": "object", "additionalProperties": values})
        }
        ([], Some(&"object")) => json!({"type": "object", ANYTHING: true}),
        ([], Some(name)) => json!({"type": name}),
        _ => json!({ANYTHING: true}),
    };
    for key in ["description", "required", "enum"].into_iter().filter(|key| !schema[key].is_null()) {
        result[key] = schema[key].clone();
    }
    result
}
