//! Builds the objects that install the addon: its webhook configuration and, where needed, the injector's
//! Deployment.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    names::{NAME, SECRETS, SKIP_LABEL, WEBHOOK_DOMAIN},
    settings::Settings,
};
use crate::{
    Json, ObjectId,
    kinds::{ADMISSION, DEPLOYMENT, RBAC},
    prune::DISPOSABLE,
};

/// The name of the injector's Deployment, Service, service account and settings Secret.
const INJECTOR: &str = "injector";
/// The port on which the injector listens in its pod. The default firewall of a private GKE cluster lets the control
/// plane reach only this one and 443, which would need a privilege.
const PORT: u16 = 10250;
/// The port of an injector that the first release installed.
const FIRST_PORT: u16 = 8443;
/// The user that such an injector's pod names. OpenShift refuses a pod that names one, so now the image decides.
const FIRST_USER: u32 = 65532;

/// Where the injector runs.
pub enum Host<'a> {
    /// It runs as a process on this machine, and serves this URL.
    Process(&'a str),
    /// It runs in a pod with this `image`. `installed` is the Deployment at [`deployment_id`], if the cluster has it.
    Pod { image: &'a str, installed: Option<&'a Value> },
}

/// Returns the ID of the Deployment that runs the injector in a pod.
pub fn deployment_id() -> ObjectId {
    ObjectId::new(DEPLOYMENT.0, DEPLOYMENT.1, NAME, INJECTOR)
}

/// Returns the objects that install the addon.
pub fn objects(settings: &Settings, host: &Host<'_>) -> Vec<Value> {
    match host {
        Host::Process(url) => {
            // The process reads its settings from a file. This copy makes a change show in a plan and in a verdict.
            let metadata = json!({"name": format!("{NAME}-settings"), "namespace": "kube-system"});
            vec![settings_secret(settings, &metadata), webhook_configuration(settings, &json!({"url": url}))]
        }
        Host::Pod { image, installed } => {
            let has_first_form = installed.is_some_and(|installed| keeps_first_form(installed, image));
            let mut objects = injector_objects(settings, image, has_first_form);
            let client_config = json!({"service": {"namespace": NAME, "name": INJECTOR}});
            objects.push(webhook_configuration(settings, &client_config));
            objects
        }
    }
}

fn settings_secret(settings: &Settings, metadata: &Value) -> Value {
    let data = json!({"settings.json": BASE64_STANDARD.encode(settings.to_bytes())});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}

/// Returns the configuration, with one webhook for each namespace selector. The injector adds the CA bundle later.
fn webhook_configuration(settings: &Settings, client_config: &Value) -> Value {
    let rule =
        json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]});
    let webhook = |(index, selector): (usize, &Value)| {
        json!({
            "name": format!("pods-{}{WEBHOOK_DOMAIN}", index + 1),
            "clientConfig": client_config,
            "rules": [rule],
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
    json!({
        "apiVersion": format!("{ADMISSION}/v1"),
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": NAME},
        "webhooks": webhooks,
    })
}

/// Returns true if this Deployment is to keep the port and the user that the first release gave it. An upgrade of Settle
/// must restart no pod, so they change only when a new image replaces the pod anyway, or if there is no pod.
fn keeps_first_form(installed: &Value, image: &str) -> bool {
    let container = &installed["spec"]["template"]["spec"]["containers"][0];
    container["readinessProbe"]["tcpSocket"]["port"] == FIRST_PORT
        && container["image"] == image
        && installed["status"]["replicas"].int() > 0
}

/// Returns the objects that run the injector in a pod, with the permissions that it needs.
fn injector_objects(settings: &Settings, image: &str, has_first_form: bool) -> Vec<Value> {
    let mut port = PORT;
    let mut security_context = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    if has_first_form {
        port = FIRST_PORT;
        security_context["runAsUser"] = FIRST_USER.into();
    }
    let metadata = json!({"name": INJECTOR, "namespace": NAME});
    let labels = json!({"app.kubernetes.io/name": NAME});
    let rbac = format!("{RBAC}/v1");
    let listen = format!("0.0.0.0:{port}");
    let rules = json!([
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["list", "watch", "patch"]},
        {
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": SECRETS,
            "verbs": ["get", "list", "watch", "create", "patch", "delete"],
        },
        {
            "apiGroups": [ADMISSION],
            "resources": ["mutatingwebhookconfigurations"],
            "resourceNames": [NAME],
            "verbs": ["list", "watch", "patch"],
        },
    ]);
    let pod = json!({
        "serviceAccountName": INJECTOR,
        "securityContext": security_context,
        "containers": [{
            "name": INJECTOR,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["settle", "injector", "--settings", "/settings/settings.json", "--listen", listen],
            "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1},
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "settings", "mountPath": "/settings", "readOnly": true}],
        }],
        "volumes": [{"name": "settings", "secret": {"secretName": INJECTOR}}],
    });
    vec![
        json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": NAME, "annotations": {DISPOSABLE: "true"}},
        }),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": NAME}, "rules": rules}),
        json!({
            "apiVersion": rbac,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NAME},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": INJECTOR, "namespace": NAME}],
        }),
        settings_secret(settings, &metadata),
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"selector": labels, "ports": [{"port": 443, "targetPort": port}]},
        }),
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        }),
    ]
}
