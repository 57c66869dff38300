//! A prune deletes only what is the set's own, what nothing needs, and what takes nothing else with it.

use serde_json::json;
use settle_testbed::{Cluster, eventually, manifests::*};

use crate::SETTLE;

const PRUNE: &str = "apply -f in.yaml --name app --prune";

/// Applies `dropped` together with a ConfigMap that stays, and then takes it out of the input file.
fn apply_and_drop(cluster: &Cluster, dropped: &str) {
    cluster.write("in.yaml", config_map("stays", "") + dropped);
    cluster.settle(PRUNE).exits(0);
    cluster.write("in.yaml", config_map("stays", ""));
}

#[test]
fn a_file_that_has_become_empty_prunes_nothing_and_one_that_always_was_is_no_obstacle() {
    let cluster = Cluster::shared(SETTLE, "emptied");
    let apply = "apply -f app --name app --prune";
    cluster.write("app/web.yaml", config_map("web", "") + &config_map("old", ""));
    cluster.write("app/db.yaml", secret("db", ""));
    cluster.write("app/later.yaml", "# Nothing is here yet.\n");
    cluster.settle(apply).exits(0);
    cluster.write("app/web.yaml", config_map("web", ""));
    cluster.settle(apply).exits(0).says("1 deleted");

    cluster.write("app/db.yaml", "");
    cluster.settle("apply -f app --name app").exits(0);
    cluster.settle(apply).exits(2).says("db.yaml has no objects");
    assert!(cluster.has("secret db"));
    std::fs::remove_file(cluster.path("app/db.yaml")).unwrap();
    cluster.settle(apply).exits(0);
    assert!(!cluster.has("secret db"));
}

#[test]
fn no_wait_still_waits_before_it_prunes() {
    let cluster = Cluster::shared(SETTLE, "patient");
    cluster.write("in.yaml", deployment("old", ""));
    cluster.settle(PRUNE).exits(0);
    cluster.write("in.yaml", deployment("patient", &gate("patient")));
    let mut run = cluster.start(&format!("{PRUNE} --no-wait"));
    run.until_it_says("0 of 1 pods ready");
    assert!(cluster.has("deployment old"));
    cluster.open_gate("patient");
    run.finish().exits(0).says("1 deleted").never_says("did not wait");
}

#[test]
fn only_spares_what_other_addons_have_or_are_about_to_have() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.addons("app", "{name: a, manifests: [a.yaml]}, {name: b, manifests: [b.yaml]}");
    let holders = object("v1", "Namespace", "data", "") + &widget_crd("only.test", "Namespaced", "");
    let of_b = config_map("b, namespace: data", "") + &widget("only.test", "b", "");
    cluster.write(
        "a.yaml",
        [config_map("a", ""), config_map("moving", ""), config_map("old", ""), holders].concat(),
    );
    cluster.write("b.yaml", &of_b);
    cluster.settle("up -f app.yaml").exits(0);

    cluster.write("a.yaml", config_map("a", ""));
    cluster.write("b.yaml", of_b + &config_map("moving", ""));
    cluster
        .settle("up -f app.yaml --only a --delete-data --yes")
        .exits(0)
        .says("1 deleted")
        .says("would go with it")
        .never_says("no longer has");
    assert_eq!(cluster.get("namespace data")["status"]["phase"], "Active");
    assert!(cluster.has("widget b") && cluster.has("configmap moving") && !cluster.has("configmap old"));
}

#[test]
fn a_renamed_addon_is_not_a_removed_one() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.write("a.yaml", config_map("a", "") + &config_map("b", "") + &config_map("old", ""));
    cluster.addons("app", "{name: before, manifests: [a.yaml]}");
    cluster.settle("up -f app.yaml").exits(0);
    cluster.write("a.yaml", config_map("a", "") + &config_map("b", ""));
    cluster.addons("app", "{name: after, manifests: [a.yaml]}");
    cluster.settle("up -f app.yaml").exits(0).says("2 unchanged, 1 deleted");
}

#[test]
fn only_tells_a_renamed_addon_from_a_split_or_a_removed_one() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let write = |addons: &[(&str, &str)]| {
        let mut entries = Vec::new();
        for (addon, names) in addons {
            cluster.write(
                &format!("{addon}.yaml"),
                String::from_iter(names.split(' ').map(|name| config_map(name, ""))),
            );
            entries.push(format!("{{name: {addon}, manifests: [{addon}.yaml]}}"));
        }
        cluster.addons("app", &entries.join(", "));
    };
    write(&[("first", "a b c d"), ("second", "e f"), ("third", "g")]);
    cluster.settle("up -f app.yaml").exits(0);

    // Half of `first` moves to a new addon, `second` is renamed, `third` is removed, and `d` and `f` are dropped.
    write(&[("split", "a b"), ("first", "c"), ("renamed", "e")]);
    let warning = "the file no longer has the addon third, and --only leaves its 1 object alone";
    cluster.settle("up -f app.yaml --only split").exits(0).says(warning).never_says("deleted");
    cluster.settle("up -f app.yaml --only renamed").exits(0).says("1 deleted").never_says("addon second");
    assert!(!cluster.has("configmap f") && cluster.has("configmap d") && cluster.has("configmap g"));
}

#[test]
fn what_a_workload_outside_the_set_or_any_manifest_refers_to_stays_until_nothing_does() {
    let cluster = Cluster::shared(SETTLE, "in-use");
    let service = object("v1", "Service", "backend", "spec: {ports: [{port: 80}]}");
    apply_and_drop(
        &cluster,
        &[config_map("c", ""), object("v1", "ServiceAccount", "a", ""), service].concat(),
    );
    cluster.put(&workload(
        "Deployment",
        "theirs",
        "",
        "envFrom: [{configMapRef: {name: c}}]",
        "serviceAccountName: a",
    ));
    let route = "spec: {defaultBackend: {service: {name: backend, port: {number: 80}}}}";
    cluster
        .write("in.yaml", config_map("stays", "") + &object("networking.k8s.io/v1", "Ingress", "i", route));
    cluster
        .settle(PRUNE)
        .exits(0)
        .says("the pods of deployment/theirs cannot start without it")
        .says("ingress/i still refers to it")
        .never_says("deleted");

    cluster.kubectl("delete deployment theirs --cascade=foreground");
    cluster.write("in.yaml", config_map("stays", ""));
    cluster.settle(PRUNE).exits(0).says("4 deleted");
}

#[test]
fn a_shared_object_loses_only_what_settle_added() {
    let cluster = Cluster::shared(SETTLE, "sharing");
    cluster.kubectl("create configmap theirs --from-literal a=x --from-literal same=x");
    cluster.kubectl("wait serviceaccount/default --for create");
    let additions = [
        object("v1", "Node", "node-1, labels: {sharing.test/disk: ssd}", ""),
        object("v1", "ServiceAccount", "default", "imagePullSecrets: [{name: pull}]"),
        config_map("theirs", "same: x, added: x"),
    ];
    apply_and_drop(&cluster, &additions.concat());
    let uids = || {
        cluster.kubectl(
            "get node/node-1 serviceaccount/default configmap/theirs -o jsonpath={.items[*].metadata.uid}",
        )
    };
    let before = uids();
    cluster.settle(PRUNE).exits(0).says("Settle did not make it").never_says("deleted");
    assert_eq!(uids(), before);
    assert!(
        !cluster.has("nodes -l sharing.test/disk") && !cluster.has("nodes -l applyset.kubernetes.io/part-of")
    );
    assert_eq!(cluster.get("serviceaccount default")["imagePullSecrets"], json!(null));
    let theirs = cluster.get("configmap theirs");
    assert_eq!(
        [&theirs["data"], &theirs["metadata"]["annotations"]],
        [&json!({"a": "x", "same": "x"}), &json!(null)]
    );
}

#[test]
fn a_run_keeps_the_rights_that_it_runs_with() {
    let cluster = Cluster::shared(SETTLE, "own-rights");
    let rights = account("deployer", "own-rights", "[{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]");
    apply_and_drop(&cluster, &(rights + &config_map("old", "")));
    cluster.kubeconfig_with_token("deployer", &cluster.kubectl("create token deployer"));
    cluster
        .settle(&format!("{PRUNE} --kubeconfig deployer"))
        .exits(0)
        .says("1 deleted")
        .says("has its rights through it");
    cluster.settle(PRUNE).exits(0).says("3 deleted");
}

#[test]
fn a_decision_holds_at_the_moment_of_the_deletion() {
    let cluster = Cluster::shared(SETTLE, "stale");
    let names = ["slow, finalizers: [a.test/hold]", "marked", "adopted", "read", "plain"];
    apply_and_drop(&cluster, &names.map(|name| config_map(name, "")).concat());
    let mut run = cluster.start(PRUNE);
    run.until_it_says("held by the finalizer");
    cluster.kubectl("annotate configmap marked helm.sh/resource-policy=keep");
    let reader = workload("Deployment", "d", "replicas: 0", "envFrom: [{configMapRef: {name: read}}]", "");
    cluster.write("other.yaml", config_map("adopted", "") + &reader);
    cluster.settle("apply -f other.yaml --name other --adopt").exits(0);
    cluster.kubectl(r#"patch configmap slow -p {"metadata":{"finalizers":null}}"#);
    run.finish().exits(0).says("2 deleted");
    cluster.kubectl("get configmaps marked adopted read");
}

#[test]
fn an_owner_stays_while_the_garbage_collector_would_take_something_wanted_with_it() {
    let cluster = Cluster::shared(SETTLE, "owners");
    apply_and_drop(&cluster, &config_map("owner", ""));
    let own = |owner: &str, name: &str| {
        let uid = cluster.get(&format!("configmap {owner}"))["metadata"]["uid"].take();
        let owners =
            format!("ownerReferences: [{{apiVersion: v1, kind: ConfigMap, name: {owner}, uid: {uid}}}]");
        cluster.put(&config_map(&format!("{name}, {owners}"), ""));
    };
    own("owner", "between");
    own("between", "stays");
    cluster.settle(PRUNE).exits(0).says("configmap/stays in owners would go with it");
    assert!(cluster.has("configmap owner"));

    cluster.put(&config_map("stays", ""));
    cluster.settle(PRUNE).exits(0).says("1 deleted");
    eventually("the dependent has gone too", || (!cluster.has("configmap between")).then_some(()));
}

#[test]
fn a_namespace_or_crd_stays_while_it_holds_objects_of_another_set() {
    let cluster = Cluster::shared(SETTLE, "landlord");
    apply_and_drop(
        &cluster,
        &(object("v1", "Namespace", "rented", "") + &widget_crd("rented.test", "Namespaced", "")),
    );
    cluster.write("other.yaml", config_map("c, namespace: rented", "") + &widget("rented.test", "w", ""));
    cluster.settle("apply -f other.yaml --name tenant").exits(0);
    let prune_data = format!("{PRUNE} --delete-data");
    cluster.settle(&prune_data).exits(0).says("belongs to another set").never_says("deleted");
    cluster.settle("delete --name tenant --yes").exits(0);
    cluster.settle(&prune_data).exits(0).says("2 deleted");
}

#[test]
fn what_an_installer_has_made_is_shared_even_if_it_looks_as_if_kubectl_had_applied_it() {
    let cluster = Cluster::shared(SETTLE, "installed");
    cluster.write(
        "addon.yaml",
        config_map("addon, labels: {addonmanager.kubernetes.io/mode: EnsureExists}", "a: x"),
    );
    cluster.kubectl("apply -f addon.yaml");
    let annotations = "annotations: {kubectl.kubernetes.io/last-applied-configuration: '{}'}";
    cluster.write("copy.yaml", config_map(&format!("copy, {annotations}"), "a: x"));
    cluster.kubectl("create -f copy.yaml --field-manager installer");

    apply_and_drop(&cluster, &(config_map("addon", "added: x") + &config_map("copy", "added: x")));
    cluster.settle(PRUNE).exits(0).never_says("deleted");
    for name in ["addon", "copy"] {
        assert_eq!(cluster.get(&format!("configmap {name}"))["data"], json!({"a": "x"}));
    }
}

#[test]
fn a_list_that_a_shared_object_had_before_is_not_removed_with_settles_fields() {
    let cluster = Cluster::shared(SETTLE, "untracked");
    cluster.kubectl("wait serviceaccount/default --for create");
    cluster.write("patch.yaml", "imagePullSecrets: [{name: theirs}]");
    cluster.kubectl("patch serviceaccount default --patch-file patch.yaml");
    let secrets = "imagePullSecrets: [{name: theirs}, {name: ours}]";
    apply_and_drop(&cluster, &object("v1", "ServiceAccount", "default", secrets));
    cluster.settle(PRUNE).exits(0).says("Settle did not make it");
    assert_eq!(cluster.get("serviceaccount default")["imagePullSecrets"][0]["name"], "theirs");
}

#[test]
fn a_volume_stays_while_a_claim_is_bound_to_it_and_a_claim_while_a_finished_pod_holds_it() {
    let cluster = Cluster::shared(SETTLE, "bound");
    let prune = format!("{PRUNE} --delete-data --timeout 20s");
    let access = "accessModes: [ReadWriteOnce], storageClassName: bound";
    let volume = format!("spec: {{{access}, capacity: {{storage: 1Gi}}, hostPath: {{path: /data}}}}");
    let claim = format!("spec: {{{access}, resources: {{requests: {{storage: 1Gi}}}}}}");
    let claim = object("v1", "PersistentVolumeClaim", "data", &claim);
    let mount = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]";
    let stays = job("j", "", "", mount);
    cluster.write("in.yaml", object("v1", "PersistentVolume", "bound", &volume) + &claim + &stays);
    cluster.settle(&prune).exits(0);

    cluster.write("in.yaml", claim + &stays);
    cluster.settle(&prune).exits(0).says("persistentvolumeclaim/data in bound still refers to it");
    cluster.write("in.yaml", &stays);
    cluster.settle(&prune).exits(0).says("job/j still refers to it");
    assert_eq!(cluster.kubectl("get pv/bound pvc/data -o jsonpath={..deletionTimestamp}"), "");

    cluster.write("in.yaml", config_map("c", ""));
    cluster.settle(&prune).exits(0).says("3 deleted");
}

#[test]
fn a_manifest_with_only_metadata_is_the_whole_of_a_secret_only_if_that_is_empty() {
    let cluster = Cluster::shared(SETTLE, "bare-secrets");
    cluster.kubectl("create secret generic empty");
    cluster.kubectl("create secret generic filled --from-literal a=x");
    apply_and_drop(&cluster, &["empty", "filled"].map(|name| object("v1", "Secret", name, "")).concat());
    cluster.settle(PRUNE).exits(0);
    assert!(!cluster.has("secret empty") && cluster.has("secret filled"));
}
