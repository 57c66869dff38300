//! `settle plan --out`, and `--plan` on `apply` and `up`.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use settle_testbed::{Cluster, Sandbox, manifests::*};

use crate::{SETTLE, history::outcomes};

const SAVE: &str = "plan -f in.yaml --name shop --prune --out plan";
const APPLY_PLAN: &str = "apply --plan plan";

fn app(version: &str) -> String {
    workload("Deployment", "web", "", &format!("args: [{version}]"), "")
        + &secret("login", &format!("password: {version}-password"))
        + &config_map(version, "")
        + &config_map("same", "size: small")
}

/// Returns a namespace with the first version of the app, and a saved plan for the second.
fn planned(namespace: &str) -> Cluster {
    let cluster = Cluster::shared(SETTLE, namespace);
    cluster.write("in.yaml", app("first"));
    cluster.settle("apply -f in.yaml --name shop").exits(0);
    cluster.write("in.yaml", app("second"));
    cluster.settle(SAVE).exits(0).says("settle apply --plan plan").never_says("-password");
    cluster
}

#[test]
fn it_applies_what_was_reviewed_whatever_has_happened_to_the_files_and_the_status() {
    let cluster = planned("saved");
    assert_eq!(fs::metadata(cluster.path("plan")).unwrap().permissions().mode() & 0o777, 0o600);
    cluster.write("in.yaml", app("third"));
    cluster.kubectl("scale deployment web --replicas 2");
    cluster.kubectl("annotate configmap same seen=yes");
    cluster.set_status("deployment web", &json!({"collisionCount": 1}));

    cluster.settle(APPLY_PLAN).exits(0).says("1 created, 2 updated, 1 unchanged, 1 deleted");
    assert_eq!(
        cluster.get("deployment web")["spec"]["template"]["spec"]["containers"][0]["args"],
        json!(["second"])
    );
    assert!(cluster.has("configmap second") && !cluster.has("configmap first third"));
    assert_eq!(outcomes(&cluster, "--name shop"), ["1 ready", "2 ready"]);
    cluster.settle(APPLY_PLAN).exits(0).says("no writes");
}

#[test]
fn it_is_refused_after_a_conflicting_edit_and_changes_nothing() {
    let cluster = planned("stale-plan");
    let versions = || cluster.kubectl("get configmaps,secrets -o jsonpath={..metadata.resourceVersion}");
    let edits = [
        (
            secret("login", "password: edited"),
            "secret/login in stale-plan (in.yaml:4): it has changed since the plan to update",
        ),
        (
            config_map("first", "now: precious"),
            "configmap/first in stale-plan: it has changed since the plan to prune",
        ),
        (config_map("second", "made: by hand"), "the plan was to create it, and the run would now update it"),
        (config_map("same", "size: large"), "the plan has no change to it, and the run would now update it"),
    ];
    for (edit, complaint) in edits {
        cluster.settle(SAVE).exits(0);
        cluster.put(&edit);
        let before = versions();
        cluster.settle(APPLY_PLAN).exits(2).says("out of date for 1 object").says(complaint);
        assert_eq!(versions(), before);
    }

    cluster.settle(SAVE).exits(0);
    cluster.write("in.yaml", app("second") + &config_map("newer", ""));
    cluster.settle("apply -f in.yaml --name shop").exits(0);
    cluster.settle(APPLY_PLAN).exits(2).says("configmap/newer in stale-plan: the plan has no change to it");
}

#[test]
fn it_prunes_only_with_prune() {
    let cluster = planned("unpruned");
    cluster.settle("plan -f in.yaml --name shop --out plan").exits(0).says("keep configmap/first");
    cluster.settle("apply --plan plan --prune").exits(2).says("cannot be used with");
    cluster.settle("apply --plan plan -n default").exits(2).says("made for the namespace unpruned");
    cluster.settle(APPLY_PLAN).exits(0);
    assert!(cluster.has("configmap first") && cluster.has("configmap second"));
}

#[test]
fn a_file_that_is_not_a_whole_plan_is_refused_and_none_is_overwritten() {
    let cluster = planned("not-a-plan");
    let plan = fs::read_to_string(cluster.path("plan")).unwrap();
    let files = [
        (String::new(), "is empty or cut short"),
        (plan[..plan.len() / 2].into(), "is empty or cut short"),
        (plan.replace("second-password", "edited-password"), "is damaged, or has been edited"),
        (app("second"), "is not a saved plan"),
        (r#"{"format":2,"other":1}"#.into(), "has format 2"),
    ];
    for (text, complaint) in files {
        cluster.write("odd", text);
        cluster.settle("apply --plan odd").exits(2).says(complaint).never_says("-password");
    }
    cluster.settle("apply --plan absent").exits(2).says("cannot read absent");
    cluster.settle("plan -f in.yaml --out absent/plan").exits(2).says("there is no folder absent");
    cluster.settle("plan -f in.yaml --out in.yaml").exits(2).says("will not save a plan as `in.yaml`");
    assert_eq!(fs::read_to_string(cluster.path("in.yaml")).unwrap(), app("second"));
}

#[test]
fn up_applies_a_plan_that_creates_a_cluster_and_one_that_changes_it() {
    let sandbox = Sandbox::new(SETTLE);
    let write = |nodes: u8, addons: &[&str]| {
        let addons: Vec<_> =
            addons.iter().map(|name| json!({"name": name, "manifests": [format!("{name}.yaml")]})).collect();
        let pools = json!([{"name": "node", "count": nodes}]);
        sandbox.cluster_file(
            "test",
            &json!({"pools": pools, "ready": {"stableFor": 0}, "addons": addons}).to_string(),
        );
    };
    let kubectl = |arguments: &str| {
        sandbox.kubectl(&format!(
            "--kubeconfig {} {arguments}",
            sandbox.state_dir("test").join("kubeconfig").display()
        ))
    };
    sandbox.write("a.yaml", config_map("a", "size: small"));
    sandbox.write("b.yaml", config_map("b", ""));
    write(1, &["a", "b"]);
    sandbox.settle("plan -f test.yaml --out plan").exits(0).says("settle up --plan plan");
    sandbox.settle("apply --plan plan").exits(2).says("apply it with `settle up --plan`");
    sandbox.settle("up -f test.yaml --plan plan").exits(0).says("2 created");
    sandbox.settle("plan -f test.yaml --exit-code").exits(0);
    sandbox
        .settle("up -f test.yaml --plan plan")
        .exits(2)
        .says("was to create the cluster, which exists by now");

    sandbox.write("a.yaml", config_map("a", "size: large"));
    write(2, &["a"]);
    sandbox.settle("plan -f test.yaml --out plan").exits(0);
    write(3, &["a"]);
    sandbox.settle("up -f test.yaml --plan plan").exits(2).says("describes another cluster than it did");
    write(2, &["a"]);
    kubectl("label configmap b edited=yes");
    sandbox.settle("up -f test.yaml --plan plan").exits(2).says("configmap/b");
    assert_eq!(kubectl("get nodes -o name").lines().count(), 1);

    kubectl("label configmap b edited-");
    fs::remove_file(sandbox.path("a.yaml")).unwrap();
    sandbox.settle("up -f test.yaml --plan plan").exits(0).says("1 updated, 0 unchanged, 1 deleted");
    assert_eq!(kubectl("get nodes -o name").lines().count(), 2);

    let other = planned("other-cluster");
    let elsewhere =
        format!("{APPLY_PLAN} --kubeconfig {}", sandbox.state_dir("test").join("kubeconfig").display());
    other.settle(&elsewhere).exits(2).says("the plan was made for another cluster");
}
