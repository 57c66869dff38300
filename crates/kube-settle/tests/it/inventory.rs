//! What a set records about itself.

use serde_json::Value;
use settle_testbed::{Cluster, eventually, manifests::*};

use crate::SETTLE;

fn members(parent: &Value) -> Value {
    serde_json::from_str::<Value>(parent["data"]["inventory.json"].as_str().unwrap()).unwrap()["members"]
        .take()
}

#[test]
fn intent_is_recorded_before_the_write_and_a_killed_run_resumes() {
    let cluster = Cluster::shared(SETTLE, "intent");
    let later = "later, annotations: {argocd.argoproj.io/sync-wave: '1'}";
    cluster.write("in.yaml", deployment("first", &gate("intent")) + &config_map(later, ""));
    cluster.start("apply -f in.yaml --name app").until_it_says("0 of 1 pods ready");
    let parent = cluster.get("configmap settle-set-app");
    assert!(members(&parent)["ConfigMap"]["intent"]["later"].is_object() && !cluster.has("configmap later"));

    cluster.kubectl("label node node-1 gate-intent=open");
    cluster.settle("apply -f in.yaml --name app").exits(0).says("1 created, 0 updated, 1 unchanged");
    let id = &parent["metadata"]["labels"]["applyset.kubernetes.io/id"];
    assert_eq!(&cluster.get("configmap later")["metadata"]["labels"]["applyset.kubernetes.io/part-of"], id);
}

#[test]
fn kubectl_recognises_the_set_as_another_tools() {
    let cluster = Cluster::shared(SETTLE, "applyset");
    cluster.write("in.yaml", config_map("c", ""));
    cluster.settle("apply -f in.yaml --name app").exits(0);
    let mut kubectl =
        cluster.kubectl_command("apply -f in.yaml -n applyset --prune --applyset configmaps/settle-set-app");
    settle_testbed::Outcome::of(kubectl.env("KUBECTL_APPLYSET", "true"))
        .exits(1)
        .says(r#"managed by tooling "settle""#);
}

#[test]
fn what_leaves_the_input_is_remembered_and_left_alone() {
    let cluster = Cluster::shared(SETTLE, "dropped");
    cluster.write("in.yaml", config_map("a", "") + &config_map("b", ""));
    cluster.settle("apply -f in.yaml --name app").exits(0);
    cluster.write("in.yaml", config_map("a", ""));
    cluster
        .settle("apply -f in.yaml --name app")
        .exits(0)
        .says("such as configmap/b in dropped; --prune deletes them");
    assert!(members(&cluster.get("configmap settle-set-app"))["ConfigMap"]["dropped"]["b"].is_object());
    assert!(cluster.has("configmap b"));
}

#[test]
fn a_set_can_live_in_a_namespace_that_it_defines() {
    let cluster = Cluster::shared(SETTLE, "bootstrap");
    cluster
        .write("in.yaml", config_map("c", "") + &object("v1", "Namespace", "own-home, labels: {a: b}", ""));
    cluster.settle("apply -f in.yaml --name app -n own-home").exits(0).says("2 created");
    assert!(cluster.has("configmap settle-set-app -n own-home"));
    assert_eq!(cluster.get("namespace own-home")["metadata"]["labels"]["a"], "b");
}

#[test]
fn a_job_that_deleted_itself_runs_again_only_if_it_changed() {
    let cluster = Cluster::shared(SETTLE, "ttl");
    for (argument, expected) in [("one", "1 created"), ("one", "no writes"), ("two", "1 created")] {
        cluster.write("in.yaml", job("j", "ttlSecondsAfterFinished: 0", &format!("args: [{argument}]"), ""));
        cluster.settle("apply -f in.yaml --name app").exits(0).says(expected);
        eventually("the Job is gone", || (!cluster.has("job j")).then_some(()));
    }
}
