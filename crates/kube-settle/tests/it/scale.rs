//! Large inputs and slow networks. How long they take is for the benchmarks to show.

use std::time::Duration;

use settle_testbed::{Cluster, Fault, Proxy, manifests::*};

use crate::SETTLE;

/// The input is large enough for the cache to hold its objects as text.
#[test]
fn an_ordinary_user_on_a_slow_network_applies_thousands_of_objects_and_mends_their_drift() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.kubectl("create clusterrolebinding jane --clusterrole cluster-admin --user jane");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    proxy.inject(Fault::Delay(Duration::from_millis(50)));
    let apply = |last_value: &str| {
        let app = workload("Deployment", "app", "", "envFrom: [{configMapRef: {name: last}}]", "");
        let many: String = (0..2100).map(|index| config_map(&format!("c{index:04}"), "key: value")).collect();
        cluster.write("in.yaml", many + &config_map("last", &format!("key: {last_value}")) + &app);
        cluster.settle("apply -f in.yaml --name many --prune --kubeconfig proxied --as jane").exits(0)
    };
    apply("one").says("2102 created");

    cluster.kubectl(r#"patch configmap c2000 -p {"data":{"key":"edited"}}"#);
    cluster.kubectl("delete configmap c1000");
    apply("two").says("1 created, 3 updated, 2098 unchanged").says("restarts, since configmap/last changed");
    assert_eq!(cluster.kubectl("get configmap c1000 c2000 -o jsonpath={..data.key}"), "value value");
    apply("two").says("no writes, 2102 unchanged");
}

/// There are enough workloads for some to share a watch on all the namespace's pods.
#[test]
fn a_pod_that_has_lost_its_labels_counts_for_no_workload() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let sets: String =
        (0..20).map(|index| workload("StatefulSet", &format!("s{index}"), "", "", "")).collect();
    cluster.write("in.yaml", sets);
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.signal(Cluster::NAME, "controllers", "STOP");
    cluster.kubectl("label pods --all app-");
    cluster.settle("status -f in.yaml").exits(3).says("20 of 20");
}

#[test]
fn only_a_404_that_names_no_object_is_asked_for_again() {
    let cluster = Cluster::shared(SETTLE, "asked-once");
    cluster.write("in.yaml", config_map("new", ""));
    let log = cluster.settle("apply -f in.yaml -vv").exits(0).stderr;
    // One read is for the check of ownership, and one for the dry run.
    assert_eq!(log.matches("/configmaps/new 404").count(), 2, "{log}");

    let get = |path: &str| cluster.try_kubectl(&format!("get --raw {path}/absent -v 8")).exits(1).says("404");
    get("/api/v1/namespaces/default/configmaps").says(r#""name":"absent""#);
    // A server that has yet to load a kind answers as it does for one that does not exist.
    for path in ["/apis/unknown.test/v1/widgets", "/apis/apps/v1/widgets", "/api/v1/widgets"] {
        get(path).never_says(r#""name":"absent""#);
    }
}
