//! What people are used to from kubectl.

use std::fs::File;

use serde_json::json;
use settle_testbed::{Cluster, Outcome, manifests::*};

use crate::SETTLE;

fn with_parts(namespace: &str) -> Cluster {
    let cluster = Cluster::shared(SETTLE, namespace);
    for name in ["a", "b", "c"] {
        cluster.write(&format!("{name}.yaml"), config_map(&format!("{name}, labels: {{part: {name}}}"), ""));
    }
    cluster
}

fn live(cluster: &Cluster) -> String {
    cluster.kubectl("get configmaps -l part -o jsonpath={.items[*].metadata.name}")
}

#[test]
fn lists_globs_and_selectors_choose_what_they_choose_in_kubectl() {
    let cluster = with_parts("habit-input");
    for input in [
        "-f a.yaml,c.yaml",
        "-f [ab].y*ml",
        "-f b.yaml,[c].yaml",
        "-f ?.yaml -l part!=b",
        "-f ?.yaml -l part,part==c",
    ] {
        cluster.kubectl(&format!("apply {input}"));
        let theirs = live(&cluster);
        // This also shows that Settle deletes what kubectl has made.
        cluster.settle(&format!("delete {input} --yes")).exits(0);
        assert_eq!(live(&cluster), "");
        cluster.settle(&format!("apply {input}")).exits(0);
        assert_eq!(live(&cluster), theirs, "{input}");
        cluster.settle("delete -f ?.yaml --yes --ignore-not-found").exits(0);
        assert_eq!(live(&cluster), "");
    }
    cluster.write("x,[y].yaml", config_map("odd", ""));
    cluster.settle("apply -f x,[y].yaml").exits(0);
    cluster.settle("apply -f z*.yaml").exits(2).says("no file matches z*.yaml");
    cluster.settle("apply -f a.yaml -l part=z").exits(2).says("no object in the input matches");
    cluster
        .settle("apply -f a.yaml -l part=a --name set --prune")
        .exits(2)
        .says("-l cannot be combined with --name");
}

#[test]
fn a_dry_run_shows_what_the_run_would_do_and_changes_nothing() {
    let cluster = with_parts("habit-dry-run");
    cluster.settle("apply -f a.yaml --name set").exits(0);
    let summary = |flags: &str| {
        cluster.settle(&format!("apply -f b.yaml --name set -o json {flags}")).exits(0).summary()
    };
    assert_eq!(
        (&summary("--dry-run=server")["created"], &summary("--dry-run")["deleted"]),
        (&json!(1), &json!(0))
    );
    assert_eq!(summary("--dry-run=server --prune")["deleted"], 1);
    cluster.settle("apply -f b.yaml --dry-run=client --kubeconfig missing").exits(0).says("configmap/b");
    cluster.addons("dry", "{name: c, namespace: habit-dry-run, manifests: [c.yaml]}");
    cluster.settle("up -f dry.yaml --dry-run").exits(0).says("configmap/c");
    assert_eq!(live(&cluster), "a");
    summary("--dry-run=none");
    assert_eq!(live(&cluster), "a b");
}

#[test]
fn delete_with_manifests_takes_nothing_from_a_set_and_no_data() {
    let cluster = with_parts("habit-delete");
    cluster.settle("apply -f a.yaml --name set").exits(0);
    cluster.write("space.yaml", object("v1", "Namespace", "habit-delete-space", ""));
    cluster.settle("apply -f b.yaml -f space.yaml").exits(0);
    cluster.settle("delete -f a.yaml,b.yaml --yes").exits(2).says("configmap/a").says("settle delete --name");
    cluster.settle("delete -f b.yaml").exits(2).says("--yes");
    cluster.write("typo.yaml", object("v1", "ConfigMaps", "b", ""));
    cluster.settle("delete -f typo.yaml --yes").exits(2).says("no kind ConfigMaps");
    assert_eq!(live(&cluster), "a b");

    cluster.settle("delete -f b.yaml -f space.yaml --yes").exits(0).says("--delete-data");
    assert_eq!(live(&cluster), "a");
    assert!(cluster.has("namespace habit-delete-space"));
}

#[test]
fn a_category_stands_for_the_objects_of_all_its_kinds() {
    let cluster = Cluster::shared(SETTLE, "habit-category");
    cluster.settle("status all").exits(3).says("there are none");
    let mut wait = cluster.start("wait all");
    wait.until_it_says("there are none");
    cluster.put(&deployment("category", &gate("category")));
    wait.until_it_says("0 of 1 pods ready");
    cluster.settle("status all -l app=other").exits(3).says("nothing matches app=other");
    cluster.open_gate("category");
    wait.finish().exits(0);

    let events = cluster.settle("status all -o json").exits(0).events();
    let verdicts = events.iter().filter(|event| event["event"] == "verdict");
    let mut ours: Vec<&str> = verdicts.map(|event| event["name"].as_str().unwrap()).collect();
    let theirs = cluster.kubectl("get all -o jsonpath={.items[*].metadata.name}");
    let mut theirs: Vec<&str> = theirs.split(' ').collect();
    ours.sort_unstable();
    theirs.sort_unstable();
    assert_eq!(ours, theirs);
    cluster.kubectl("delete deployment category");
    cluster.settle("wait all --for delete").exits(0);
    assert!(!cluster.has("all"));
}

#[test]
fn a_cluster_file_may_come_from_a_pipe_and_its_kind_must_be_spelt_right() {
    let cluster = with_parts("habit-pipe");
    cluster.addons("pipe", "{name: a, namespace: habit-pipe, manifests: ['[ab].yaml']}");
    let piped = |command: &str| {
        Outcome::of(cluster.command(command).stdin(File::open(cluster.path("pipe.yaml")).unwrap()))
    };
    piped("up -f -").exits(0);
    assert_eq!(live(&cluster), "a b");
    piped("down -f - --yes").exits(0);
    assert_eq!(live(&cluster), "");

    cluster.shell("sed -i s/Cluster/cluster/ pipe.yaml");
    for command in ["up", "plan", "plan -n shop", "apply", "status", "delete"] {
        cluster.settle(&format!("{command} -f pipe.yaml")).exits(2).says("did you mean `kind: Cluster`?");
    }
}

#[test]
fn down_removes_what_a_merge_has_added_and_nothing_else() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let own = |name: &str| {
        let config = "config --kubeconfig";
        cluster.kubectl(&format!("{config} {name} set-cluster own --server https://own.test"));
        cluster.kubectl(&format!("{config} {name} set-context own --cluster own"));
        cluster.kubectl(&format!("{config} {name} use-context own"));
    };
    let view = |name: &str| cluster.kubectl(&format!("config view --raw --kubeconfig {name}"));
    for name in ["plain", "built-on", "replaced"] {
        own(name);
    }
    let before = view("plain");
    for name in ["plain", "plain", "built-on", "replaced"] {
        cluster.settle(&format!("kubeconfig -f test.yaml --merge --kubeconfig {name}")).exits(0);
    }
    cluster.kubectl("get namespaces --kubeconfig plain");
    let authority = cluster.kubectl("config view --raw -o jsonpath={..certificate-authority-data}");
    assert_eq!(cluster.shell("awk '/certificate-authority-data:/ {print $2}' plain").trim(), authority);
    cluster.kubectl("config --kubeconfig built-on set-context mine --cluster settle-test");
    cluster.kubectl("config --kubeconfig replaced set-cluster settle-test --server https://other.test");
    let replaced = view("replaced");

    cluster.settle("down -f test.yaml --yes").exits(0);
    assert_eq!(view("plain"), before);
    assert_eq!(view("replaced"), replaced);
    let names = |section: &str| {
        cluster.kubectl(&format!("config view --kubeconfig built-on -o jsonpath={{.{section}[*].name}}"))
    };
    assert_eq!(["contexts", "clusters", "users"].map(names), ["mine own", "own settle-test", ""]);
}
