//! `--prune`, `delete`, and addons that leave a cluster file.

use std::fs;

use settle_testbed::{Cluster, Running, manifests::*};

use crate::SETTLE;

const PRUNE: &str = "apply -f in.yaml --name app --prune";

fn remembers(cluster: &Cluster, name: &str) -> bool {
    cluster.get("configmap settle-set-app")["data"]["inventory.json"]
        .as_str()
        .unwrap()
        .contains(&format!("\"{name}\""))
}

#[test]
fn input_that_is_empty_unreadable_or_not_ready_prunes_nothing() {
    let cluster = Cluster::shared(SETTLE, "careful");
    cluster.write("in.yaml", config_map("old", ""));
    cluster.settle(PRUNE).exits(0);
    cluster.settle("apply -f in.yaml --prune").exits(2).says("--prune needs --name");
    for (input, code) in [
        ("# nothing".into(), 2),
        (config_map("new", "") + "--- [", 2),
        (object("v1", "ConfigMap", "new", "dat: {}"), 1),
        (deployment("d", &gate("never")), 3),
    ] {
        cluster.write("in.yaml", input);
        cluster.settle(&format!("{PRUNE} --timeout 3s")).exits(code);
        assert!(cluster.has("configmap old") && remembers(&cluster, "old"));
    }
}

#[test]
fn each_guard_keeps_its_object_and_says_why() {
    let cluster = Cluster::shared(SETTLE, "guards");
    let markers = [
        "helm.sh/resource-policy: keep",
        "kapp.k14s.io/delete-strategy: orphan",
        "kustomize.toolkit.fluxcd.io/prune: disabled",
        "cli-utils.sigs.k8s.io/on-remove: keep",
        "argocd.argoproj.io/sync-options: 'Validate=false,Prune=false'",
        "argocd.argoproj.io/sync-options: Delete=false",
    ];
    let marked = markers.iter().enumerate().map(|(index, marker)| {
        config_map(&format!("m{index}, labels: {{marked: it}}, annotations: {{{marker}}}"), "")
    });
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let holders = [
        object("v1", "Namespace", "guarded", ""),
        object("v1", "Namespace", "lived-in", ""),
        widget_crd("guards.test", "Cluster", ""),
        object("v1", "PersistentVolumeClaim", "data", claim),
    ];
    let staying = config_map("stays, namespace: lived-in", "");
    cluster.write(
        "in.yaml",
        marked
            .chain(holders)
            .chain([config_map("plain", ""), config_map("replaced", ""), staying.clone()])
            .collect::<String>(),
    );
    cluster.settle("apply -f in.yaml --name app --no-wait").exits(0);
    let set = cluster.get("configmap plain")["metadata"]["labels"].take();
    cluster.kubectl("delete configmap replaced");
    cluster.put(
        &["replaced", "lookalike"].map(|name| config_map(&format!("{name}, labels: {set}"), "")).concat(),
    );

    cluster.write("in.yaml", staying);
    let outcome = cluster
        .settle(PRUNE)
        .exits(0)
        .says("1 deleted")
        .says("everything in it would go with it")
        .says("its data would go");
    outcome
        .says("it is marked kapp.k14s.io/delete-strategy: orphan")
        .says("configmap/replaced in guards: it is not in this set");
    let data = ["namespace/guarded", "crd/widgets.guards.test", "pvc/data"];
    assert!(!cluster.has("configmap plain") && data.iter().all(|object| cluster.has(object)));
    cluster.settle(PRUNE).exits(0).says("no writes").never_says("kept");

    cluster
        .settle(&format!("{PRUNE} --delete-data"))
        .exits(0)
        .says("3 deleted")
        .says("configmap/stays in lived-in would go with it");
    assert!(!cluster.has(&data.join(" ")) && cluster.has("configmap stays -n lived-in"));
    assert_eq!(cluster.kubectl("get configmaps -l marked -o name").lines().count(), markers.len());
    assert!(cluster.has("configmap replaced") && cluster.has("configmap lookalike"));
}

#[test]
fn an_object_is_itself_under_another_version_or_a_stray_namespace() {
    let cluster = Cluster::shared(SETTLE, "identity");
    let autoscaler =
        "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}, maxReplicas: 2}";
    let uids = |version: &str, namespace: &str| {
        let role = object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            &format!("identity, namespace: {namespace}"),
            "",
        );
        cluster.write(
            "in.yaml",
            role + &object(&format!("autoscaling/{version}"), "HorizontalPodAutoscaler", "h", autoscaler),
        );
        cluster.settle(&format!("{PRUNE} --no-wait")).exits(0).never_says("deleted");
        cluster.kubectl("get hpa/h clusterrole/identity -o jsonpath={.items[*].metadata.uid}")
    };
    assert_eq!(uids("v1", "one"), uids("v2", "two"));
}

#[test]
fn a_delete_that_is_denied_or_stuck_is_remembered_and_named() {
    let cluster = Cluster::shared(SETTLE, "stuck");
    let rights = "[{apiGroups: ['', coordination.k8s.io], resources: ['*'], verbs: [get, list, watch, create, patch]}, \
                  {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}]";
    cluster.kubeconfig_with_role("no-delete", rights);
    cluster.write("in.yaml", config_map("old, finalizers: [a.test/hold]", "") + &deployment("operator", ""));
    cluster.settle(PRUNE).exits(0);
    cluster.write("in.yaml", config_map("new", ""));
    cluster.settle(&format!("{PRUNE} --kubeconfig no-delete")).exits(1).says("verbs: [delete]");
    assert!(!cluster.has("configmap new"));
    cluster
        .settle(&format!("{PRUNE} --timeout 5s"))
        .exits(3)
        .says("configmap/old in stuck: held by the finalizer a.test/hold");
    assert!(remembers(&cluster, "old") && cluster.has("deployment operator"));
    cluster.kubectl(r#"patch configmap old -p {"metadata":{"finalizers":null}}"#);
    cluster.settle(PRUNE).exits(0);
    assert!(!remembers(&cluster, "old") && !cluster.has("deployment operator"));
}

#[test]
fn a_webhook_and_an_api_service_go_before_their_backend() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let configuration =
        webhook("Validating", "hook", "none", "{service: {namespace: default, name: hook}}", "pods", "");
    let service = object("v1", "Service", "hook", "spec: {selector: {app: hook}, ports: [{port: 443}]}");
    cluster.write(
        "in.yaml",
        [service, deployment("hook", ""), configuration, dead_api_service("gone.test")].concat(),
    );
    cluster.settle("apply -f in.yaml --name app --no-wait").exits(0);
    cluster.settle("delete --name app").exits(2).says("this would delete the 4 objects").says("--yes");
    let events = cluster.settle("delete --name app --yes -o json").exits(0).events();
    let kinds: Vec<_> =
        events.iter().filter(|event| event["action"] == "deleted").map(|event| &event["kind"]).collect();
    assert_eq!((kinds.len(), &kinds[2..]), (4, &[&"Deployment".into(), &"Service".into()][..]));
    assert!(!cluster.has("deployment/hook validatingwebhookconfiguration/hook configmap/settle-set-app"));
    cluster.settle("delete --name app --yes").exits(0).says("nothing to delete");
}

#[test]
fn an_object_may_move_between_addons_and_an_addon_goes_only_once_confirmed() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let addons = |second: &str| {
        let addons =
            format!("[{{name: a, manifests: [a.yaml]}}, {{name: b, manifests: [b.yaml], {second}}}]");
        cluster.cluster_file("test", &format!("{{pools: [], ready: {{stableFor: 0s}}, addons: {addons}}}"));
    };
    addons("");
    cluster.write("a.yaml", config_map("a", "") + &config_map("dropped", ""));
    cluster.write("b.yaml", config_map("b", "") + &config_map("moving", ""));
    cluster.settle("up -f test.yaml").exits(0);
    let uid = cluster.get("configmap moving")["metadata"]["uid"].take();
    cluster.write("a.yaml", config_map("a", "") + &config_map("moving", ""));
    cluster.write("b.yaml", config_map("b", ""));
    cluster.settle("up -f test.yaml").exits(0).says("1 deleted");

    addons("enabled: false");
    cluster.settle("up -f test.yaml").exits(2).says("this would remove the addon b");
    for (answer, code) in [("n\n", 2), ("y\n", 0)] {
        assert!(cluster.has("configmap b"));
        // script(1) runs a command on a pseudo-terminal.
        let mut script = cluster.program("script".as_ref(), "--quiet --return /dev/null --command");
        script.arg(r#""$SETTLE" up -f test.yaml"#).env("SETTLE", SETTLE).env("TERM", "xterm");
        Running::start(script.stdin(fs::File::open(cluster.write("answer", answer)).unwrap()))
            .finish()
            .exits(code)
            .says("This will remove the addon b");
    }
    assert!(!cluster.has("configmap b dropped"));
    assert_eq!(cluster.get("configmap moving")["metadata"]["uid"], uid);
}

#[test]
fn what_is_kept_keeps_its_namespace_and_config_stays_while_it_is_needed() {
    let cluster = Cluster::shared(SETTLE, "keeping");
    let precious = object("v1", "Namespace", "keeping-inner", "")
        + &secret("precious, namespace: keeping-inner, annotations: {helm.sh/resource-policy: keep}", "");
    let reader = workload("Deployment", "d", "", "envFrom: [{configMapRef: {name: c}}]", "");
    cluster.write("in.yaml", precious + &config_map("c", "") + &reader);
    cluster.settle("apply -f in.yaml --name s").exits(0);
    cluster.write("in.yaml", reader);
    for _ in 0..2 {
        let outcome = cluster.settle("apply -f in.yaml --name s --prune --delete-data").exits(0);
        outcome
            .says("secret/precious in keeping-inner would go with it")
            .says("the pods of deployment/d cannot start without it");
        assert!(cluster.has("secret precious -n keeping-inner") && cluster.has("cm c"));
    }
    cluster.write("in.yaml", deployment("d", ""));
    cluster.settle("apply -f in.yaml --name s --prune").exits(0);
    assert!(!cluster.has("cm c"));
}
