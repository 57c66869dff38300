//! The addon's own objects.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{NAME, SECRETS, SKIP_LABEL, Settings, WEBHOOK_DOMAIN};
use crate::{
    kinds::{ADMISSION, RBAC},
    prune::DISPOSABLE,
};

const INJECTOR: &str = "injector";
const PORT: u16 = 8443;

/// Where the injector runs.
pub enum Host<'a> {
    /// As a process that serves this URL.
    Process(&'a str),
    /// In a pod with this image.
    Pod(&'a str),
}

pub fn objects(settings: &Settings, host: &Host<'_>) -> Vec<Value> {
    let (client, mut objects) = match host {
        // The process reads a file. With this copy, a change shows in a plan and in a verdict.
        Host::Process(url) => (
            json!({"url": url}),
            vec![json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("{NAME}-settings"), "namespace": "kube-system"},
                "data": {"settings.json": BASE64_STANDARD.encode(settings.to_bytes())},
            })],
        ),
        Host::Pod(image) => {
            (json!({"service": {"namespace": NAME, "name": INJECTOR}}), in_a_pod(settings, image))
        }
    };
    // The injector adds the CA bundle.
    let webhook = |(index, selector): (usize, &Value)| {
        json!({
            "name": format!("pods-{}{WEBHOOK_DOMAIN}", index + 1),
            "clientConfig": client,
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
            "namespaceSelector": selector,
            "objectSelector": {"matchExpressions": [{"key": SKIP_LABEL, "operator": "DoesNotExist"}]},
            "failurePolicy": "Ignore",
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 5,
            "admissionReviewVersions": ["v1"],
        })
    };
    let webhooks: Value = settings.selectors.iter().enumerate().map(webhook).collect();
    objects.push(json!({"apiVersion": format!("{ADMISSION}/v1"), "kind": "MutatingWebhookConfiguration", "metadata": {"name": NAME}, "webhooks": webhooks}));
    objects
}

fn in_a_pod(settings: &Settings, image: &str) -> Vec<Value> {
    let (metadata, labels, rbac) = (
        json!({"name": INJECTOR, "namespace": NAME}),
        json!({"app.kubernetes.io/name": NAME}),
        format!("{RBAC}/v1"),
    );
    let rules = json!([
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": SECRETS, "verbs": ["get", "list", "watch", "create", "patch", "delete"]},
        {"apiGroups": [ADMISSION], "resources": ["mutatingwebhookconfigurations"], "resourceNames": [NAME], "verbs": ["list", "watch", "patch"]},
    ]);
    let pod = json!({
        "serviceAccountName": INJECTOR,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": INJECTOR,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["settle", "injector", "--settings", "/settings/settings.json", "--listen", format!("0.0.0.0:{PORT}")],
            "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "settings", "mountPath": "/settings", "readOnly": true}],
        }],
        "volumes": [{"name": "settings", "secret": {"secretName": INJECTOR}}],
    });
    vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAME, "annotations": {DISPOSABLE: "true"}}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": NAME}, "rules": rules}),
        json!({
            "apiVersion": rbac,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NAME},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": INJECTOR, "namespace": NAME}],
        }),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"settings.json": BASE64_STANDARD.encode(settings.to_bytes())}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 443, "targetPort": PORT}]}}),
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        }),
    ]
}
