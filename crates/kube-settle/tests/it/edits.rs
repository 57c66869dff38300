//! What a run does when someone else changes or removes its objects while it waits.

use settle_testbed::{Cluster, Running, manifests::*};

use crate::SETTLE;

/// Starts to apply `objects` beside a Deployment that is held until its gate opens.
fn held_apply(cluster: &Cluster, name: &str, objects: &str) -> Running {
    cluster.write("in.yaml", deployment(name, &gate(name)) + objects);
    let mut run = cluster.start("apply -f in.yaml -v");
    run.until_it_says("0 of 1 pods ready");
    run
}

#[test]
fn a_release_that_was_replaced_by_hand_fails_the_run_and_is_left_as_it_is() {
    let cluster = Cluster::shared(SETTLE, "replaced-by-hand");
    let run = held_apply(&cluster, "by-hand", "");
    cluster.kubectl("set image deployment/by-hand main=example.test/old:1");
    run.finish().exits(1).says("kubectl-set changed spec.template.spec.containers[0].image during the run");
    let template = &cluster.get("deployment by-hand")["spec"]["template"];
    assert_eq!(template["spec"]["containers"][0]["image"], "example.test/old:1");
}

#[test]
fn a_hand_made_addition_to_a_pod_template_fails_the_run_and_a_restart_does_not() {
    let cluster = Cluster::shared(SETTLE, "added-by-hand");
    let run = held_apply(&cluster, "added", "");
    cluster.kubectl("set env deployment/added FIX=1");
    run.finish().exits(1).says("kubectl-set added to its pod template during the run");

    let run = held_apply(&cluster, "restarted", "");
    cluster.kubectl("rollout restart deployment/restarted");
    cluster.open_gate("restarted");
    run.finish().exits(0);
}

#[test]
fn a_key_that_is_added_to_a_selector_fails_the_run() {
    let cluster = Cluster::shared(SETTLE, "narrowed");
    let mut run = held_apply(&cluster, "narrowed", &service("narrowed"));
    run.until_it_says("service/narrowed");
    cluster.kubectl("set selector service narrowed app=narrowed,other=key");
    run.finish().exits(1).says("changed spec.selector");
}

#[test]
fn a_workload_that_a_controller_adds_to_or_scales_away_is_unverified() {
    let cluster = Cluster::shared(SETTLE, "adjusted");
    let run = held_apply(&cluster, "scaled-away", "");
    cluster.kubectl("scale deployment scaled-away --replicas 0");
    run.finish().exits(0).says("1 unverified").says("scaled it to zero during the run");

    let run = held_apply(&cluster, "injected", "");
    cluster.kubectl("set env deployment/injected FIX=1 --field-manager injector");
    cluster.open_gate("injected");
    run.finish().exits(0).says("1 unverified").says("injector added to its pod template");
}

#[test]
fn an_edit_to_an_object_that_was_already_ready_counts_too() {
    let cluster = Cluster::shared(SETTLE, "edited-secret");
    let mut run = held_apply(&cluster, "edited-secret", &secret("s", "pin: right"));
    run.until_it_says("secret/s");
    cluster.kubectl(r#"patch secret s --field-manager gitops -p {"stringData":{"pin":"wrong"}}"#);
    run.finish().exits(1).says("gitops changed data.pin").never_says("wrong").never_says("d3Jvbmc");
}

#[test]
fn an_edit_to_an_object_that_still_waits_for_its_turn_is_undone() {
    let cluster = Cluster::shared(SETTLE, "edited-early");
    let metadata =
        "last, annotations: {config.kubernetes.io/depends-on: apps/namespaces/edited-early/Deployment/ahead}";
    let last = config_map(metadata, "key: right");
    cluster.write("in.yaml", deployment("ahead", "") + &last);
    cluster.settle("apply -f in.yaml").exits(0);

    // The ConfigMap matches its manifest when this run begins.
    cluster.write("in.yaml", deployment("ahead", &gate("ahead")) + &last);
    let mut run = cluster.start("apply -f in.yaml -v");
    run.until_it_says("pending");
    cluster.kubectl(r#"patch configmap last -p {"data":{"key":"wrong"}}"#);
    cluster.open_gate("ahead");
    run.finish().exits(0).says("2 updated");
    assert_eq!(cluster.get("configmap last")["data"]["key"], "right");
}

#[test]
fn additions_ignored_fields_and_an_operators_own_spelling_do_not_fail_the_run() {
    let cluster = Cluster::shared(SETTLE, "harmless-edits");
    cluster.put(&widget_crd("edits.test", "Namespaced", ""));
    cluster.kubectl("wait --for condition=Established crd/widgets.edits.test");
    let objects = config_map("c, annotations: {kubesettle.dev/ignore-fields: data.a}", "a: one")
        + &widget("edits.test", "w", "every: 1h, verbose: false");
    let mut run = held_apply(&cluster, "harmless", &objects);
    run.until_it_says("configmap/c");
    run.until_it_says("widget/w");
    cluster.kubectl(r#"patch configmap c -p {"data":{"a":"two","b":"new"}}"#);
    let respelt = r#"{"spec":{"every":"1h0m0s","verbose":null},"status":{"phase":"Ready"}}"#;
    cluster
        .kubectl(&format!("patch widgets.edits.test w --field-manager operator --type merge -p {respelt}"));
    run.until_it_says("operator changed spec.every during the run");
    cluster.open_gate("harmless");
    run.finish().exits(0).says("3 created");
    assert_eq!(cluster.get("configmap c")["data"]["a"], "two");
    assert_eq!(cluster.get("widgets.edits.test w")["spec"]["every"], "1h0m0s");
}

#[test]
fn nothing_is_ready_in_a_namespace_that_is_being_deleted() {
    let cluster = Cluster::shared(SETTLE, "going");
    cluster.write("in.yaml", object("v1", "Namespace", "going", "") + &config_map("c", ""));
    cluster.settle("apply -f in.yaml --name app").exits(0);
    let old = cluster.get("namespace going")["metadata"]["uid"].take();
    cluster.put(&config_map("held, finalizers: [example.test/hold]", ""));
    cluster.kubectl("delete namespace going --wait=false");

    cluster.settle("status cm/held").exits(3).says("its namespace is being deleted");
    let mut apply = cluster.start("apply -f in.yaml --name app");
    apply.until_it_says("waiting for the namespace going, which is being deleted");
    cluster.kubectl(r#"patch configmap held --type merge -p {"metadata":{"finalizers":null}}"#);
    apply.finish().exits(0).says("2 created");
    assert_ne!(cluster.get("namespace going")["metadata"]["uid"], old);
    assert!(cluster.has("configmap c"));
}
