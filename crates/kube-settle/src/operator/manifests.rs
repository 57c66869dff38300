//! The objects that install the operator, which `settle operator --manifests` prints.

use serde_json::{Value, json};
use settle_core::{cluster_file::GROUP, kinds::RBAC};

use super::{crd, names::OPERATOR_NAME};

/// The namespace that the operator is installed in.
const NAMESPACE: &str = "settle-system";
/// The container port at which the operator serves its metrics and health checks.
const PORT: u16 = 8080;

/// Returns the CRD, namespace, service account, RBAC objects and Deployment of an operator that runs `image`.
pub(crate) fn manifests(image: &str) -> Vec<Value> {
    let namespaced = json!({"name": OPERATOR_NAME, "namespace": NAMESPACE});
    let cluster_scoped = json!({"name": OPERATOR_NAME});
    let cluster_rules = json!([
        {"apiGroups": [GROUP], "resources": ["clusters"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": [GROUP], "resources": ["clusters/status"], "verbs": ["update"]},
        {"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["impersonate"]},
    ]);
    let leader_election_rules = json!([{
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "verbs": ["get", "create", "patch", "delete"],
    }]);
    vec![
        crd::definition(),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": namespaced}),
        role("ClusterRole", &cluster_scoped, &cluster_rules),
        binding("ClusterRole", &cluster_scoped),
        role("Role", &namespaced, &leader_election_rules),
        binding("Role", &namespaced),
        deployment(&namespaced, image),
    ]
}

/// Returns a Role or a ClusterRole, as `kind` says.
fn role(kind: &str, metadata: &Value, rules: &Value) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules})
}

/// Returns the binding that grants the operator's Role or ClusterRole to its service account.
fn binding(role_kind: &str, metadata: &Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": format!("{role_kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": OPERATOR_NAME},
        "subjects": [{"kind": "ServiceAccount", "name": OPERATOR_NAME, "namespace": NAMESPACE}],
    })
}

fn deployment(metadata: &Value, image: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": OPERATOR_NAME});
    let pod = json!({
        "serviceAccountName": OPERATOR_NAME,
        // OpenShift refuses a pod that names its user, so the image has a numeric one.
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container(image)],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

fn container(image: &str) -> Value {
    json!({
        "name": "operator",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["settle", "operator", "--listen", format!("0.0.0.0:{PORT}")],
        "env": [{"name": "HOME", "value": "/tmp"}],
        "ports": [{"name": "metrics", "containerPort": PORT}],
        "livenessProbe": {
            "httpGet": {"path": "/healthz", "port": PORT},
            "timeoutSeconds": 5,
        },
        "readinessProbe": {
            "httpGet": {"path": "/readyz", "port": PORT},
            "periodSeconds": 2,
            "timeoutSeconds": 5,
        },
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    })
}
