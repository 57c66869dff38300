//! The `existing` provider.

use settle_testbed::{Cluster, eventually, manifests::*};

use crate::SETTLE;

const SPEC: &str =
    "{provider: {existing: {}}, addons: [{name: app, namespace: made, manifests: [app.yaml]}]}";

#[test]
fn down_removes_the_addons_and_nothing_else() {
    let cluster = Cluster::shared(SETTLE, "existing");
    let app = [
        deployment("d", ""),
        config_map("plain", ""),
        config_map("precious, annotations: {helm.sh/resource-policy: keep}", ""),
        config_map("replaced", ""),
        widget("existing.test", "w, finalizers: [existing.test/hold]", ""),
        widget_crd("existing.test", "Namespaced", ""),
    ];
    cluster.write("app.yaml", app.concat());
    cluster.cluster_file("theirs", SPEC);
    assert_eq!(cluster.settle("up -f theirs.yaml -o json").exits(0).summary()["phase"], "Ready");
    cluster.kubectl("delete configmap replaced -n made");
    cluster.put(&config_map("replaced, namespace: made", ""));

    let down = cluster.start("down -f theirs.yaml --yes");
    let is_going =
        || cluster.get("widgets.existing.test w -n made")["metadata"]["deletionTimestamp"].is_string();
    eventually("the resource is being deleted", || is_going().then_some(()));
    assert!(cluster.has("deployment d -n made"), "its operator must outlive it");
    cluster
        .kubectl(r#"patch widgets.existing.test w -n made --type merge -p {"metadata":{"finalizers":null}}"#);
    down.finish().exits(0).says("3 deleted").says("it is marked helm.sh/resource-policy: keep");

    assert!(!cluster.has("deployment/d configmap/plain -n made"));
    assert!(!cluster.has("configmap settle-cluster-theirs -n kube-system"));
    for kept in ["configmap precious -n made", "configmap replaced -n made", "crd widgets.existing.test"] {
        assert!(cluster.has(kept), "{kept}");
    }
}

#[test]
fn a_context_that_points_at_another_cluster_is_refused() {
    let (first, second) = (Cluster::shared(SETTLE, "remembered"), Cluster::fresh(SETTLE, "{pools: []}"));
    first.write("app.yaml", config_map("c", ""));
    first.cluster_file("moved", &SPEC.replace("made", "remembered"));
    first.settle("up -f moved.yaml").exits(0);
    std::fs::copy(second.kubeconfig(), first.kubeconfig()).unwrap();
    for command in ["up", "down --yes"] {
        first
            .settle(&format!("{command} -f moved.yaml"))
            .exits(2)
            .says("not the cluster that this file settled before");
    }
    assert!(!second.has("namespace remembered"));
}

#[test]
fn an_api_service_that_does_not_answer_is_not_taken_for_gone() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.write("app.yaml", widget("away.test", "w", ""));
    cluster.put(&widget_crd("away.test", "Namespaced", ""));
    cluster.cluster_file("away", SPEC);
    cluster.settle("up -f away.yaml").exits(0);
    cluster.kubectl("delete crd widgets.away.test");
    eventually("its APIService is gone", || (!cluster.has("apiservice v1.away.test")).then_some(()));
    cluster.put(&dead_api_service("away.test"));
    eventually("discovery knows", || cluster.kubectl("get --raw /apis").contains("away.test").then_some(()));

    cluster
        .settle("down -f away.yaml --yes")
        .exits(1)
        .says("widget/w in made: its APIService does not answer");
    assert!(cluster.has("configmap settle-cluster-away -n kube-system"));
}
