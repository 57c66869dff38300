//! The first write to an object that kubectl or Helm applied before.

use serde_json::json;
use settle_testbed::{Cluster, manifests::*};

use crate::SETTLE;

fn client_side(cluster: &Cluster, manifest: &str) {
    cluster.write("theirs.yaml", manifest);
    cluster.kubectl("apply -f theirs.yaml");
}

fn autoscaler(name: &str) -> String {
    let spec = format!(
        "spec: {{scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: {name}}}, maxReplicas: 9}}"
    );
    object("autoscaling/v2", "HorizontalPodAutoscaler", name, &spec)
}

#[test]
fn what_is_left_to_others_survives_it_and_every_later_write() {
    let cluster = Cluster::shared(SETTLE, "inherit");
    let scaled = |name: &str, count: &str| workload("Deployment", name, count, "", "") + &autoscaler(name);
    client_side(
        &cluster,
        &(secret("s", "k: real")
            + &config_map("c", "a: live, b: x, unnamed: live")
            + &scaled("d", "replicas: 3")
            + &scaled("e", "replicas: 3")),
    );
    cluster.kubectl("create secret generic helms --from-literal k=real --field-manager helm");
    cluster.kubectl("annotate secret helms meta.helm.sh/release-name=r");
    for round in ["one", "two"] {
        let marked = |name: &str| {
            format!(
                "{name}, annotations: {{round: {round}, kubesettle.dev/ignore-fields: 'data.a,data.unnamed'}}"
            )
        };
        let placeholders = secret(&marked("s"), "k: ''") + &secret(&marked("helms"), "k: ''");
        cluster.write(
            "in.yaml",
            placeholders
                + &config_map(&marked("c"), "a: seed, b: x")
                + &scaled("d", "replicas: 2")
                + &scaled("e", ""),
        );
        cluster.settle("apply -f in.yaml --adopt --no-wait").exits(0);
        for name in ["s", "helms"] {
            assert_eq!(cluster.get(&format!("secret {name}"))["data"]["k"], "cmVhbA==");
        }
        assert_eq!(cluster.get("cm c")["data"], json!({"a": "live", "b": "x", "unnamed": "live"}));
        for name in ["d", "e"] {
            assert_eq!(cluster.get(&format!("deploy {name}"))["spec"]["replicas"], 3);
        }
        cluster.settle("apply -f in.yaml --no-wait").exits(0).says("no writes");
    }
}

#[test]
fn a_count_that_leaves_the_manifest_stays_under_an_autoscaler() {
    let cluster = Cluster::shared(SETTLE, "uncounted");
    for count in ["replicas: 3", "", "minReadySeconds: 1"] {
        cluster.write("in.yaml", workload("Deployment", "d", count, "", "") + &autoscaler("d"));
        cluster.settle("apply -f in.yaml --no-wait").exits(0);
        assert_eq!(cluster.get("deploy d")["spec"]["replicas"], 3);
    }
}

#[test]
fn a_plan_shows_what_it_removes_and_it_happens_only_once() {
    let cluster = Cluster::shared(SETTLE, "once");
    client_side(
        &cluster,
        &(config_map("c", "a: x, extra: live")
            + &workload("Deployment", "d", "", "env: [{name: OLD, value: v}]", "")),
    );
    cluster.write("in.yaml", config_map("c", "a: x") + &deployment("d", ""));
    cluster
        .settle("plan -f in.yaml")
        .exits(0)
        .says("-  extra: live")
        .says("- name: OLD")
        .never_says("-  revisionHistoryLimit");
    cluster.settle("apply -f in.yaml --no-wait").exits(0);
    client_side(&cluster, &config_map("c", "colleague: data"));
    cluster.write("in.yaml", config_map("c", "a: new"));
    cluster.settle("apply -f in.yaml").exits(0);
    assert_eq!(cluster.get("cm c")["data"], json!({"a": "new", "colleague": "data"}));
}

#[test]
fn a_restart_is_not_lost_to_a_failed_first_run_or_a_new_set() {
    let cluster = Cluster::shared(SETTLE, "baseline");
    let input = |value: &str, spec: &str| {
        secret("s", &format!("k: {value}"))
            + &workload("Deployment", "d", spec, "envFrom: [{secretRef: {name: s}}]", "")
    };
    let revision =
        || cluster.get("deploy d")["metadata"]["annotations"]["deployment.kubernetes.io/revision"].clone();
    client_side(&cluster, &input("first", ""));
    cluster.write("in.yaml", input("second", "replicaz: 1"));
    cluster.settle("apply -f in.yaml --name one").exits(1);
    for (value, flags, expected) in [("second", "--name one", "2"), ("third", "--name two --adopt", "3")] {
        cluster.write("in.yaml", input(value, ""));
        cluster
            .settle(&format!("apply -f in.yaml {flags}"))
            .exits(0)
            .says("restarts, since secret/s changed");
        assert_eq!(revision(), expected);
    }
}

#[test]
fn a_job_of_someone_else_is_replaced_only_on_request() {
    let cluster = Cluster::shared(SETTLE, "their-job");
    cluster.kubectl("create job j --image theirs");
    let uid = || cluster.get("job j")["metadata"]["uid"].clone();
    let theirs = uid();
    cluster.write("in.yaml", job("j", "", "", ""));
    cluster.settle("apply -f in.yaml").exits(1).says("pass --adopt");
    assert_eq!(uid(), theirs);
    cluster.settle("apply -f in.yaml --adopt").exits(0).says("made anew");
    assert_ne!(uid(), theirs);
}
