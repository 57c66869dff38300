//! A lock with its vendor folder, the record of a merged kubeconfig, and the mark on decrypted values.
//!
//! The first release had none of these, so the fixtures are from the program that introduced them. It ran `settle vendor vendor`
//! beside a repository that is gone, `settle kubeconfig --merge --kubeconfig own`, and `settle apply` on a ConfigMap whose
//! `password` was encrypted.

use std::fs;

use settle_testbed::{Cluster, Sandbox};

use super::Fixture;
use crate::SETTLE;

#[test]
fn a_lock_and_its_vendor_folder_need_no_repository() {
    let sandbox = Sandbox::new(SETTLE);
    let fixture = Fixture::new("lock", &sandbox);
    sandbox.shell(&format!("cp -r '{}' project", fixture.folder.display()));
    sandbox.settle("template -f project/settle.yaml --locked").exits(0).says("from: git");
    sandbox.settle("lock -f project/settle.yaml").exits(0);
    assert_eq!(fs::read_to_string(sandbox.path("project/settle.lock")).unwrap(), fixture.text("settle.lock"));
}

#[test]
fn a_recorded_merge_is_undone() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    for command in ["set-context own --cluster own", "use-context own"] {
        cluster.kubectl(&format!("config --kubeconfig own {command}"));
    }
    let before = cluster.kubectl("config view --kubeconfig own");
    cluster.settle("kubeconfig -f test.yaml --merge --kubeconfig own").exits(0);
    let mut fixture = Fixture::new("merged", &cluster);
    fixture.set("server", cluster.kubectl("config view -o jsonpath={.clusters[0].cluster.server}"));
    fixture.copy(&["merged.json"], &cluster, "home/clusters/test");

    cluster.settle("down -f test.yaml --yes").exits(0);
    assert_eq!(cluster.kubectl("config view --kubeconfig own"), before);
}

#[test]
fn a_marked_value_stays_out_of_a_diff() {
    let cluster = Cluster::shared(SETTLE, "golden-decrypted");
    Fixture::new("decrypted", &cluster).load_objects(&cluster);
    cluster
        .write("new.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: marked}, data: {color: red}}");
    cluster.settle("plan -f new.yaml -n golden-decrypted").exits(0).says("blue").never_says("old-password");
}
