//! The kinds that the differential test edits, each with the ways in which its manifests vary.

use fastrand::Rng;
use serde_json::{Value, json};
use settle_core::Json;
use settle_testbed::manifests::{config_map, object};

/// In a manifest, this stands for the object's name.
const NAME: &str = "$name";

pub(super) struct Kind {
    base: Value,
    pub(super) knobs: Vec<Knob>,
}

/// A part that a manifest may lack, or have in one of several forms.
pub(super) struct Knob {
    /// A JSON pointer to the mapping that gets the fields of an option. If it ends in `/-`, a list gets the option itself.
    at: String,
    options: Value,
}

impl Knob {
    pub(super) fn choose(&self, random: &mut Rng) -> Option<usize> {
        (random.u8(..5) > 1).then(|| random.usize(..self.options.items().len()))
    }
}

impl Kind {
    /// `knobs` maps each place to the knobs that are there, each of which is a list of options.
    fn new(api_version: &str, kind: &str, mut base: Value, knobs: Value) -> Self {
        base["apiVersion"] = api_version.into();
        base["kind"] = kind.into();
        base["metadata"]["name"] = base["metadata"]["name"].as_str().unwrap_or(NAME).into();
        let metadata = json!({
            "/labels": [[{"tier": "a"}, {"tier": "b"}], [{"team": "x"}]],
            "/annotations": [[{"a.test/note": "1"}, {"a.test/note": ""}]],
        });
        Self { base, knobs: Vec::new() }.with("/metadata", &metadata).with("", &knobs)
    }

    fn with(mut self, prefix: &str, knobs: &Value) -> Self {
        for (at, knobs) in knobs.fields() {
            let knobs = knobs.items().iter().cloned();
            self.knobs.extend(knobs.map(|options| Knob { at: format!("{prefix}{at}"), options }));
        }
        self
    }

    /// Returns true if the server refuses a manifest of this kind that is only a part of an object.
    pub(super) fn shows_when_whole(&self) -> bool {
        !["ConfigMap", "Role", "Secret", "ServiceAccount", "Widget"].contains(&self.base["kind"].text())
    }

    pub(super) fn manifest(&self, name: &str, choices: &[Option<usize>]) -> Value {
        let mut manifest = self.base.clone();
        for (knob, choice) in self.knobs.iter().zip(choices) {
            let Some(option) = choice.map(|choice| &knob.options[choice]) else { continue };
            let list = knob.at.strip_suffix("/-");
            let mut place = &mut manifest;
            for segment in list.unwrap_or(&knob.at).split('/').skip(1) {
                place = match segment.parse::<usize>() {
                    Ok(index) => &mut place[index],
                    Err(_) => &mut place[segment],
                };
            }
            if list.is_some() {
                *place = place.items().iter().chain([option]).cloned().collect();
            } else {
                option.fields().for_each(|(key, value)| place[key] = value.clone());
            }
        }
        serde_json::from_str(&manifest.to_string().replace(NAME, name)).unwrap()
    }
}

/// Returns the manifests of what the edited objects refer to.
pub(super) fn setting() -> String {
    let port = "{type: object, required: [name], properties: {name: {type: string}, port: {type: integer, default: 80}}}";
    let spec = format!(
        "{{type: object, x-kubernetes-validations: [{{rule: '!(has(self.disk) && has(self.bucket))'}}], properties: {{\
         size: {{type: integer}}, mode: {{type: string, default: fast}}, disk: {{type: string}}, bucket: {{type: string}}, \
         hosts: {{type: array, items: {{type: string}}}}, \
         tags: {{type: array, items: {{type: string}}, x-kubernetes-list-type: set}}, \
         ports: {{type: array, items: {port}, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name]}}, \
         tls: {{type: object, properties: {{issuer: {{type: string}}, days: {{type: integer, default: 90}}}}}}, \
         limits: {{type: object, additionalProperties: {{type: string}}}}, \
         extra: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}"
    );
    let crd = format!(
        "spec: {{group: edited.test, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, versions: [{{name: v1, \
         served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {spec}}}}}}}}}]}}"
    );
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.edited.test", &crd)
        + &config_map("c", "k: v")
}

pub(super) fn all() -> Vec<Kind> {
    let mut kinds = workloads();
    kinds.extend(networking());
    kinds.extend(settings());
    kinds.extend(custom());
    kinds
}

fn pod_template_knobs() -> Value {
    let handlers =
        json!([{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}, {"exec": {"command": ["true"]}}]);
    let key = json!({"name": "c", "key": "k"});
    json!({
        "/metadata/labels": [[{"track": "stable"}, {"track": "canary"}]],
        "/metadata/annotations": [[{"a.test/scrape": "true"}]],
        "/spec": [
            [{"serviceAccountName": "one"}, {"serviceAccountName": "two"}, {"serviceAccount": "three"}],
            [{"terminationGracePeriodSeconds": 5}, {"terminationGracePeriodSeconds": 30}],
            [{"dnsPolicy": "Default"}],
            [{"nodeSelector": {"disk": "ssd"}}, {"nodeSelector": {"zone": "a"}}],
            [{"automountServiceAccountToken": false}],
            [{"initContainers": [{"name": "init", "image": "i"}]}, {"initContainers": [{"name": "init", "image": "i:1"}]}],
        ],
        "/spec/securityContext": [
            [{"runAsUser": 1000}],
            [
                {"seccompProfile": {"type": "RuntimeDefault"}},
                {"seccompProfile": {"type": "Localhost", "localhostProfile": "p.json"}},
            ],
        ],
        "/spec/tolerations/-": [[{"operator": "Exists"}], [{"key": "a", "value": "b"}]],
        "/spec/imagePullSecrets/-": [[{"name": "pull"}]],
        "/spec/volumes/-": [
            [
                {"name": "v"},
                {"name": "v", "emptyDir": {}},
                {"name": "v", "configMap": {"name": "c"}},
                {"name": "v", "hostPath": {"path": "/tmp"}},
                {"name": "v", "downwardAPI": {"items": [{"path": "n", "fieldRef": {"fieldPath": "metadata.name"}}]}},
            ],
            [{"name": "w", "emptyDir": {"medium": "Memory"}}],
        ],
        "/spec/containers/-": [[{"name": "side", "image": "s:1"}, {"name": "side", "image": "s:latest"}]],
        "/spec/containers/0": [
            [{"image": "app:2"}, {"image": "app"}],
            [{"imagePullPolicy": "Never"}, {"imagePullPolicy": "Always"}],
            [{"args": ["a"]}, {"args": ["b", "c"]}],
        ],
        "/spec/containers/0/env/-": [
            [
                {"name": "A", "value": "1"},
                {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
                {"name": "A", "valueFrom": {"configMapKeyRef": key}},
            ],
            [{"name": "B", "value": "$(A)"}, {"name": "B", "value": ""}],
        ],
        "/spec/containers/0/ports/-": [[{"containerPort": 80}], [{"containerPort": 53, "protocol": "UDP", "name": "dns"}]],
        "/spec/containers/0/readinessProbe": [handlers],
        "/spec/containers/0/lifecycle/preStop": [[{"exec": {"command": ["true"]}}, {"httpGet": {"port": 80}}]],
        "/spec/containers/0/resources/limits": [[{"cpu": 2}, {"cpu": "1500m"}], [{"memory": "1024Mi"}]],
        "/spec/containers/0/resources/requests": [[{"cpu": 0.5}]],
    })
}

fn workloads() -> Vec<Kind> {
    let template = json!({"metadata": {"labels": {"app": NAME}}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}});
    let workload = |kind: &str, knobs: Value| {
        let base = json!({"spec": {"selector": {"matchLabels": {"app": NAME}}, "template": template}});
        let common = json!({"/spec": [[{"minReadySeconds": 5}], [{"revisionHistoryLimit": 1}]]});
        Kind::new("apps/v1", kind, base, knobs)
            .with("", &common)
            .with("/spec/template", &pod_template_knobs())
    };
    let replicas = json!([{"replicas": 0}, {"replicas": 2}]);
    let strategies = |field: &str, other_type: &str, settings: Value| json!([{field: {"type": other_type}}, {field: {"type": "RollingUpdate", "rollingUpdate": settings}}]);
    let mut job_template = template.clone();
    job_template["spec"]["restartPolicy"] = "Never".into();
    vec![
        workload("Deployment", json!({"/spec": [replicas, strategies("strategy", "Recreate", json!({"maxSurge": 2}))]})),
        workload("StatefulSet", json!({"/spec": [replicas, strategies("updateStrategy", "OnDelete", json!({"partition": 1}))]})),
        workload("DaemonSet", json!({"/spec": [strategies("updateStrategy", "OnDelete", json!({"maxUnavailable": 2}))]})),
        Kind::new(
            "batch/v1",
            "CronJob",
            json!({"spec": {"schedule": "0 0 30 2 *", "jobTemplate": {"spec": {"template": job_template}}}}),
            json!({
                "/spec": [[{"suspend": true}], [{"concurrencyPolicy": "Forbid"}], [{"failedJobsHistoryLimit": 5}]],
                "/spec/jobTemplate/spec": [[{"backoffLimit": 0}]],
            }),
        )
        .with("/spec/jobTemplate/spec/template", &pod_template_knobs()),
        Kind::new(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            json!({"spec": {"maxReplicas": 5, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "x"}}}),
            json!({
                "/spec": [[{"minReplicas": 2}], [{"maxReplicas": 9}]],
                "/spec/behavior/scaleDown": [[{"stabilizationWindowSeconds": 60}], [{"selectPolicy": "Min"}]],
                "/spec/metrics/-": [[
                    {"type": "Resource", "resource": {"name": "memory", "target": {"type": "Utilization", "averageUtilization": 50}}},
                    {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "1"}}},
                ]],
            }),
        ),
        Kind::new(
            "policy/v1",
            "PodDisruptionBudget",
            json!({"spec": {"selector": {"matchLabels": {"app": "x"}}}}),
            json!({
                "/spec": [[{"minAvailable": 1}, {"maxUnavailable": "50%"}], [{"unhealthyPodEvictionPolicy": "AlwaysAllow"}]],
                "/spec/selector/matchLabels": [[{"tier": "db"}]],
            }),
        ),
    ]
}

fn networking() -> Vec<Kind> {
    let service = |name: &str| json!({"service": {"name": name, "port": {"number": 80}}});
    let paths = json!({"paths": [{"path": "/", "pathType": "Prefix", "backend": service("web")}]});
    let peers = json!([{"podSelector": {"matchLabels": {"app": "x"}}}]);
    vec![
        Kind::new(
            "v1",
            "Service",
            json!({"spec": {"ports": [{"name": "web", "port": 80}]}}),
            json!({
                "/spec": [
                    [
                        {"type": "ClusterIP"},
                        {"type": "NodePort", "externalTrafficPolicy": "Cluster"},
                        {"type": "NodePort", "externalTrafficPolicy": "Local"},
                        {"type": "LoadBalancer", "externalTrafficPolicy": "Local"},
                        {"type": "ExternalName", "externalName": "a.test"},
                    ],
                    [{"sessionAffinity": "ClientIP"}, {"sessionAffinity": "None"}],
                    [{"publishNotReadyAddresses": true}],
                ],
                "/spec/selector": [[{"app": "a"}, {"app": "b"}], [{"tier": "web"}]],
                "/spec/ports/0": [[{"targetPort": 8080}, {"targetPort": "http"}], [{"appProtocol": "http"}]],
                "/spec/ports/-": [[{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns", "port": 5353}]],
            }),
        ),
        Kind::new(
            "v1",
            "Service",
            json!({"spec": {"ports": [{"port": 80}]}}),
            json!({
                "/spec": [
                    [{"ipFamilyPolicy": "PreferDualStack"}, {"ipFamilyPolicy": "SingleStack"}],
                    [{"internalTrafficPolicy": "Local"}],
                    [{"type": "LoadBalancer", "allocateLoadBalancerNodePorts": true}, {"type": "NodePort"}],
                    [{"selector": {"app": "a"}}],
                ],
                "/spec/ports/0": [[{"port": 81}, {"port": 82}], [{"name": "web"}]],
            }),
        ),
        Kind::new(
            "networking.k8s.io/v1",
            "Ingress",
            json!({"spec": {"rules": [{"http": paths}]}}),
            json!({
                "/spec": [[{"ingressClassName": "a"}], [{"tls": [{"secretName": "s"}]}]],
                "/spec/rules/0": [[{"host": "a.test"}, {"host": "b.test"}]],
                "/spec/defaultBackend": [[
                    service("other"),
                    {"service": {"name": "other", "port": {"name": "http"}}},
                    {"resource": {"kind": "Bucket", "name": "b"}},
                ]],
            }),
        ),
        Kind::new(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            json!({"spec": {"podSelector": {}}}),
            json!({
                "/spec": [[{"policyTypes": ["Egress"]}, {"policyTypes": ["Ingress", "Egress"]}]],
                "/spec/podSelector": [[{"matchLabels": {"app": "a"}}]],
                "/spec/ingress/-": [[{"from": peers}, {"ports": [{"port": 80}]}]],
                "/spec/egress/-": [[{"to": peers}]],
            }),
        ),
    ]
}

fn settings() -> Vec<Kind> {
    let rbac = "rbac.authorization.k8s.io/v1";
    let rule = |verb: &str| json!({"apiGroups": [""], "resources": ["pods"], "verbs": [verb]});
    vec![
        Kind::new(
            "v1",
            "ConfigMap",
            json!({}),
            json!({"/data": [[{"a": "1"}, {"a": ""}], [{"b.yaml": "x: 1\n"}]], "/binaryData": [[{"c": "AAE="}]]}),
        ),
        Kind::new(
            "v1",
            "Secret",
            json!({}),
            json!({"/stringData": [[{"a": "1"}, {"a": "2"}], [{"b": "x"}]], "/data": [[{"c": "AAE="}, {"c": "AAI="}]]}),
        ),
        Kind::new(
            "v1",
            "ServiceAccount",
            json!({}),
            json!({"": [[{"automountServiceAccountToken": false}]], "/imagePullSecrets/-": [[{"name": "a"}], [{"name": "b"}]]}),
        ),
        Kind::new(
            rbac,
            "Role",
            json!({}),
            json!({"/rules/-": [[rule("get"), rule("list")], [rule("delete")]]}),
        ),
        Kind::new(
            rbac,
            "ClusterRoleBinding",
            json!({"roleRef": {"kind": "ClusterRole", "name": "view", "apiGroup": "rbac.authorization.k8s.io"}}),
            json!({"/subjects/-": [[{"kind": "User", "name": "a"}, {"kind": "Group", "name": "a"}], [{"kind": "User", "name": "b"}]]}),
        ),
    ]
}

fn custom() -> Vec<Kind> {
    let version = |name: &str, is_stored: bool| {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object"}}});
        json!({"name": name, "served": true, "storage": is_stored, "schema": {"openAPIV3Schema": schema}})
    };
    let group = format!("{NAME}.test");
    vec![
        Kind::new(
            "edited.test/v1",
            "Widget",
            json!({"spec": {"size": 1}}),
            json!({
                "/spec": [
                    [{"size": 2}],
                    [{"mode": "slow"}, {"mode": "fast"}],
                    [{"disk": "a"}, {"bucket": "b"}],
                    [{"hosts": ["a"]}, {"hosts": ["b", "a"]}],
                ],
                "/spec/tags/-": [["a"], ["b"]],
                "/spec/ports/-": [[{"name": "web"}], [{"name": "dns", "port": 53}, {"name": "dns", "port": 80}]],
                "/spec/tls": [[{"issuer": "a"}], [{"days": 30}]],
                "/spec/limits": [[{"cpu": "1"}], [{"memory": "1Gi"}]],
                "/spec/extra/deep": [[{"a": 1}, {"a": [1]}], [{"b": {"c": true}}]],
            }),
        ),
        Kind::new(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            json!({
                "metadata": {"name": format!("things.{group}")},
                "spec": {"group": group, "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"}, "versions": [version("v1", true)]},
            }),
            json!({
                "/spec/names": [[{"singular": "one"}], [{"categories": ["a"]}, {"categories": ["b"]}]],
                "/spec/versions/0": [[{"subresources": {"status": {}}}]],
                "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties": [[{"size": {"type": "integer"}}]],
                "/spec/versions/-": [[version("v2", false)]],
            }),
        ),
    ]
}
