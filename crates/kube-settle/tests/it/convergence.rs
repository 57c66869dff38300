//! After exit 0, an object is what a fresh creation would give, apart from the fields that others rightly own.
//! [`crate::differential`] covers the edits that involve nobody else.

use serde_json::json;
use settle_testbed::{Cluster, eventually, manifests::*, webhook::Webhook};

use crate::SETTLE;

const APPLY: &str = "apply -f in.yaml --name app";

#[test]
fn a_field_from_kubectl_create_goes_with_the_manifest_and_one_added_by_hand_stays() {
    let cluster = Cluster::shared(SETTLE, "created");
    cluster.write("in.yaml", config_map("c, labels: {debug: 'on'}", "a: x, debug: 'on'"));
    cluster.kubectl("create -f in.yaml");
    cluster.kubectl("label configmap c team=payments");
    cluster.settle(APPLY).exits(0);
    cluster.write("in.yaml", config_map("c", "a: x"));
    cluster.settle("plan -f in.yaml --name app").exits(0).says("-  debug: ").never_says("-    team");
    cluster.settle(APPLY).exits(0);
    let live = cluster.get("configmap c");
    assert_eq!(live["data"], json!({"a": "x"}));
    assert_eq!(
        [&live["metadata"]["labels"]["team"], &live["metadata"]["labels"]["debug"]],
        [&json!("payments"), &json!(null)]
    );
}

#[test]
fn a_field_that_another_manager_applies_too_stays() {
    let cluster = Cluster::shared(SETTLE, "co-owned");
    cluster.write("in.yaml", config_map("c", "a: x, both: x"));
    cluster.settle(APPLY).exits(0);
    cluster.write("theirs.yaml", config_map("c", "both: x"));
    cluster.kubectl("apply --server-side --field-manager operator -f theirs.yaml");
    cluster.write("in.yaml", config_map("c", "a: x"));
    cluster.settle(APPLY).exits(0);
    assert_eq!(cluster.get("configmap c")["data"], json!({"a": "x", "both": "x"}));
}

#[test]
fn pods_lose_a_service_account_that_has_left_the_manifest() {
    let cluster = Cluster::shared(SETTLE, "alias");
    for (field, account) in [("serviceAccountName: powerful", "powerful"), ("", "default")] {
        cluster.write("in.yaml", object("v1", "ServiceAccount", "powerful", "") + &deployment("d", field));
        cluster.settle(APPLY).exits(0);
        eventually("only new pods are left", || {
            (cluster.kubectl("get pods -o jsonpath={.items[*].spec.serviceAccountName}") == account)
                .then_some(())
        });
    }
}

#[test]
fn a_key_that_a_controller_adds_to_a_selector_outlasts_reruns_and_edits() {
    let cluster = Cluster::shared(SETTLE, "steered");
    let apply = |selector: &str| {
        let spec = format!("spec: {{selector: {{{selector}}}, ports: [{{port: 80}}]}}");
        cluster.write("in.yaml", object("v1", "Service", "s", &spec));
        cluster.settle(APPLY).exits(0);
        cluster.get("service s")["spec"]["selector"].take()
    };
    apply("app: a, tier: web");
    cluster.kubectl(r#"patch service s --field-manager rollouts -p {"spec":{"selector":{"hash":"1"}}}"#);
    assert_eq!(apply("app: a, tier: web"), json!({"app": "a", "tier": "web", "hash": "1"}));
    assert_eq!(apply("app: b"), json!({"app": "b", "hash": "1"}));
    cluster.settle(APPLY).exits(0).says("no writes");

    cluster.kubectl(r#"patch service s -p {"spec":{"selector":{"hash":null,"by":"hand"}}}"#);
    assert_eq!(apply("app: b"), json!({"app": "b"}));
}

#[test]
fn replicas_pass_to_a_new_autoscaler_without_a_pod_being_lost() {
    let cluster = Cluster::shared(SETTLE, "scaled");
    cluster.write("in.yaml", workload("Deployment", "d", "replicas: 3", "", ""));
    cluster.settle(APPLY).exits(0);
    let pods = cluster.kubectl("get pods -o name");
    let spec = "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}, minReplicas: 3, maxReplicas: 6}";
    cluster.write(
        "in.yaml",
        deployment("d", "") + &object("autoscaling/v2", "HorizontalPodAutoscaler", "h", spec),
    );
    cluster.settle(APPLY).exits(0);
    assert_eq!(cluster.kubectl("get pods -o name"), pods);
    assert_eq!(cluster.get("deployment d")["spec"]["replicas"], 3);
}

#[test]
fn a_resource_moves_to_a_new_version_of_its_crd_and_uses_a_new_field() {
    let cluster = Cluster::shared(SETTLE, "old-version");
    let version = |name: &str, is_stored: bool, fields: &str| {
        let spec = format!("{{type: object, properties: {{size: {{type: integer}}, {fields}}}}}");
        let schema = format!("{{openAPIV3Schema: {{type: object, properties: {{spec: {spec}}}}}}}");
        format!("{{name: {name}, served: true, storage: {is_stored}, schema: {schema}}}")
    };
    let apply = |versions: &str, version: &str, spec: &str| {
        let crd = format!(
            "spec: {{group: old-version.test, scope: Namespaced, names: {{kind: Gadget, plural: gadgets}}, versions: [{versions}]}}"
        );
        let crd =
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gadgets.old-version.test", &crd);
        cluster.write("in.yaml", crd + &object(&format!("old-version.test/{version}"), "Gadget", "g", spec));
        cluster.settle(APPLY).exits(0);
        cluster.get(&format!("gadgets.{version}.old-version.test g"))["spec"].take()
    };
    apply(&version("v1", true, ""), "v1", "spec: {size: 1}");
    let both = version("v1", false, "") + ", " + &version("v2", true, "mode: {type: string, default: fast}");
    assert_eq!(apply(&both, "v2", "spec: {size: 2, mode: slow}"), json!({"size": 2, "mode": "slow"}));
    assert_eq!(apply(&both, "v2", "spec: {size: 3}"), json!({"size": 3, "mode": "fast"}));
}

#[test]
fn a_secret_that_a_webhook_rewrites_restarts_its_readers_only_when_its_manifest_changes() {
    let cluster = Cluster::shared(SETTLE, "vault");
    let vault = Webhook::down();
    vault.listen();
    let hook = webhook("Mutating", "vault", "vault", &vault.client_config("vault"), "secrets", "");
    cluster.write("hook.yaml", hook.replace("[CREATE]", "[CREATE, UPDATE]"));
    cluster.settle("apply -f hook.yaml").exits(0);
    let apply = |reference: &str| {
        let reader = workload("Deployment", "d", "", "envFrom: [{secretRef: {name: s}}]", "");
        cluster.write("in.yaml", secret("s", &format!("password: 'vault:{reference}'")) + &reader);
        cluster.settle(APPLY).exits(0)
    };
    let password = || cluster.get("secret s")["data"]["password"].take();
    apply("old");
    let first = password();
    assert_ne!(first, "dmF1bHQ6b2xk");
    apply("old").says("no writes");
    assert_eq!(password(), first);
    apply("new").says("restarts, since secret/s changed");
    assert_ne!(password(), first);
    apply("new").says("no writes");
}

#[test]
fn a_job_that_was_seen_to_complete_does_not_run_again_after_a_kill() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "ran-once") else { return };
    let migration = job("j", "ttlSecondsAfterFinished: 0", "command: ['true']", "");
    cluster.write("in.yaml", migration.clone() + &deployment("d", &gate("never")));
    let run = cluster.start(APPLY);
    eventually("the completion is recorded", || {
        let inventory = cluster.try_kubectl("get configmap settle-set-app -o yaml").stdout;
        (inventory.contains("completed") && !cluster.has("job j")).then_some(())
    });
    drop(run);
    cluster.write("in.yaml", migration);
    cluster.settle(APPLY).exits(0).says("no writes");
}

#[test]
fn a_port_whose_number_was_changed_by_hand_is_put_back() {
    let cluster = Cluster::shared(SETTLE, "renumbered");
    cluster.write("in.yaml", object("v1", "Service", "s", "spec: {ports: [{name: web, port: 80}]}"));
    cluster.settle(APPLY).exits(0);
    cluster.kubectl(r#"patch service s --type merge -p {"spec":{"ports":[{"name":"web","port":81},{"name":"theirs","port":9}]}}"#);
    cluster.settle(APPLY).exits(0);
    let mut ports: Vec<String> =
        cluster.kubectl("get service s -o jsonpath={..port}").split(' ').map(Into::into).collect();
    ports.sort();
    assert_eq!(ports, ["80", "9"]);
}

#[test]
fn a_first_manifest_replaces_that_of_kubectl_create_unless_it_looks_like_a_patch() {
    let cluster = Cluster::shared(SETTLE, "successor");
    cluster.write("crd.yaml", widget_crd("successor.test", "Namespaced", ""));
    cluster.settle("apply -f crd.yaml").exits(0);
    let widget = |name: &str, spec: &str| widget("successor.test", name, spec);
    let same = deployment("same", "");
    cluster.write(
        "in.yaml",
        widget("whole", "a: 1, b: 1, c: 1") + &widget("patched", "a: 1, b: 1, c: 1") + &same,
    );
    cluster.kubectl("create -f in.yaml");
    cluster.write("in.yaml", widget("whole", "a: 2, b: 1") + &widget("patched", "a: 2") + &same);
    cluster.settle(APPLY).exits(0);
    assert_eq!(cluster.get("widgets.successor.test whole")["spec"], json!({"a": 2, "b": 1}));
    assert_eq!(cluster.get("widgets.successor.test patched")["spec"], json!({"a": 2, "b": 1, "c": 1}));
    assert_eq!(cluster.kubectl("get replicasets -o name").lines().count(), 1);
}

#[test]
fn a_config_map_that_a_webhook_rewrites_restarts_nothing_when_its_labels_change() {
    let cluster = Cluster::shared(SETTLE, "templated");
    let vault = Webhook::down();
    vault.listen();
    let hook = webhook("Mutating", "templated", "templated", &vault.client_config("vault"), "configmaps", "");
    let hook = hook.replace("[CREATE]", "[CREATE, UPDATE]");
    cluster.write("hook.yaml", hook);
    cluster.settle("apply -f hook.yaml").exits(0);
    let apply = |release: &str| {
        let reader = workload("Deployment", "d", "", "envFrom: [{configMapRef: {name: c}}]", "");
        let config =
            config_map(&format!("c, labels: {{release: {release}}}"), "password: 'vault:db', forbidden: x");
        cluster.write("in.yaml", config + &reader);
        cluster.settle(APPLY).exits(0)
    };
    apply("a");
    let first = cluster.get("configmap c")["data"].take();
    assert!(first["password"] != "vault:db" && first["forbidden"].is_null());
    apply("a").says("no writes");
    apply("b").says("1 updated").never_says("restarts");
    apply("b").says("no writes");
    assert_eq!(cluster.get("configmap c")["data"], first);
}

#[test]
fn a_service_from_kubectl_gets_its_first_cluster_ip() {
    let cluster = Cluster::shared(SETTLE, "first-ip");
    let service =
        |spec: &str| object("v1", "Service", "s", &format!("spec: {{ports: [{{port: 80}}], {spec}}}"));
    cluster.write("in.yaml", service("type: ExternalName, externalName: a.test, sessionAffinity: ClientIP"));
    cluster.kubectl("apply -f in.yaml");
    cluster.write("in.yaml", service("type: NodePort"));
    cluster.settle(APPLY).exits(0);
    let spec = cluster.get("service s")["spec"].take();
    assert_eq!([&spec["externalName"], &spec["sessionAffinity"]], [&json!(null), &json!("None")]);
    assert!(spec["clusterIP"].as_str().unwrap().parse::<std::net::IpAddr>().is_ok());
}

#[test]
fn a_service_from_kubectl_loses_its_node_ports_as_it_gains_a_port() {
    let cluster = Cluster::shared(SETTLE, "last-node-port");
    let service = |spec: &str| object("v1", "Service", "s", &format!("spec: {{{spec}}}"));
    cluster.write("in.yaml", service("type: NodePort, ports: [{name: web, port: 80}]"));
    cluster.kubectl("apply --server-side -f in.yaml");
    cluster.write("in.yaml", service("ports: [{name: web, port: 80}, {name: dns, port: 53}]"));
    cluster.settle(APPLY).exits(0);
    assert_eq!(cluster.kubectl("get service s -o jsonpath={.spec.type}{..nodePort}"), "ClusterIP");
}
