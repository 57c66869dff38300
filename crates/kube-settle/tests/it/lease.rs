//! Two runs on one set.

use settle_testbed::{Cluster, Fault, Proxy, Running, eventually, manifests::*};

use crate::SETTLE;

/// A run on the set `app` that holds its lease, with the ConfigMap `name` still to write.
fn holder(cluster: &Cluster, name: &str, flags: &str) -> Running {
    let later = config_map(&format!("{name}, annotations: {{argocd.argoproj.io/sync-wave: '1'}}"), "");
    cluster.write("in.yaml", deployment(name, &gate(name)) + &later);
    cluster.write("other.yaml", config_map("other", ""));
    let mut run = cluster.start(&format!("apply -f in.yaml --name app {flags}"));
    run.until_it_says("0 of 1 pods ready");
    run
}

#[test]
fn a_second_run_waits_and_says_for_whom_until_ctrl_c_frees_it() {
    let cluster = Cluster::shared(SETTLE, "queue");
    let first = holder(&cluster, "queue", "");
    let mut second = cluster.start("apply -f other.yaml --name app");
    second.until_it_says(&format!("process {}, run", first.id()));
    assert!(!cluster.has("configmap other"));
    first.signal("INT");
    first.finish().exits(130);
    second.finish().exits(0);

    let alone = holder(&cluster, "queue", "");
    alone.signal("INT");
    alone.finish().exits(130);
    assert!(!cluster.has("lease settle-set-app"));
}

#[test]
fn a_holder_that_falls_silent_is_replaced_and_then_writes_no_more() {
    let cluster = Cluster::shared(SETTLE, "usurped");
    let first = holder(&cluster, "usurped", "");
    first.signal("STOP");
    cluster.settle("apply -f other.yaml --name app").exits(0).says("waiting for settle on");
    cluster.open_gate("usurped");
    first.signal("CONT");
    first.finish().exits(1).says("lost the lease settle-set-app");
    assert!(!cluster.has("configmap usurped"));
}

#[test]
fn an_outage_longer_than_the_lease_does_not_end_the_run() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    let run = holder(&cluster, "patient", "--kubeconfig proxied");
    proxy.inject(Fault::Refuse);
    cluster.open_gate("patient");
    let renewed = || {
        cluster.get("lease settle-set-app")["spec"]["renewTime"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    eventually("the lease has expired", || {
        (jiff::Timestamp::now().duration_since(renewed()).as_secs() > 15).then_some(())
    });
    proxy.heal();
    run.finish().exits(0);
    assert!(cluster.has("configmap patient") && !cluster.has("lease settle-set-app"));
}

#[test]
fn a_lease_that_cannot_be_deleted_is_reported_and_does_not_fail_the_run() {
    let cluster = Cluster::shared(SETTLE, "lease-left");
    let rules = "[{apiGroups: ['*'], resources: ['*'], verbs: [get, list, watch, create, update, patch]}]";
    cluster.kubeconfig_with_role("no-delete", rules);
    cluster.write("in.yaml", config_map("a", ""));
    cluster
        .settle("apply -f in.yaml --name app --kubeconfig no-delete")
        .exits(0)
        .says("could not delete the lease");
    assert!(cluster.has("lease settle-set-app"));
    cluster.settle("apply -f in.yaml --name app").exits(0).never_says("could not delete the lease");
    assert!(!cluster.has("lease settle-set-app"));
}
