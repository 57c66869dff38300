//! `settle forget`.

use settle_testbed::{Cluster, manifests::*};

use crate::SETTLE;

#[test]
fn a_forgotten_object_outlives_prunes_and_any_set_may_take_it() {
    let cluster = Cluster::shared(SETTLE, "forgetful");
    let twins = config_map("twin", "") + &config_map("twin, namespace: default", "");
    cluster.write(
        "in.yaml",
        [deployment("d", ""), config_map("a", "k: v"), config_map("b", ""), twins].concat(),
    );
    cluster.settle("apply -f in.yaml --name app").exits(0);
    let pods = cluster.kubectl("get pods -o name");
    let members = || {
        cluster
            .kubectl("get deployments,configmaps -l applyset.kubernetes.io/part-of -o name")
            .lines()
            .count()
    };

    cluster.settle("forget --name other").exits(2).says("nothing to forget");
    cluster.settle("forget --name app cm/a deploy/e").exits(2).says("`deploy/e` is not in this set");
    cluster.settle("forget --name app cm/twin").exits(2).says("could mean 2 members");
    assert_eq!(members(), 4);

    cluster
        .settle("forget --name app cm/a deploy/d configmap/default/twin")
        .exits(0)
        .says("nothing was deleted");
    cluster.write("in.yaml", config_map("b", ""));
    cluster.settle("apply -f in.yaml --name app --prune").exits(0).says("1 deleted");
    assert_eq!(cluster.get("configmap a")["data"]["k"], "v");

    cluster.settle("forget --name app").exits(0);
    assert_eq!(members(), 0);
    assert!(cluster.has("configmap b") && !cluster.has("configmap/settle-set-app lease/settle-set-app"));
    cluster.write("in.yaml", deployment("d", ""));
    cluster.settle("apply -f in.yaml --name next").exits(0);
    assert_eq!(cluster.kubectl("get pods -o name"), pods);
}

#[test]
fn a_forgotten_addon_stays_when_it_leaves_the_cluster_file() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.write("a.yaml", config_map("a", ""));
    cluster.write("b.yaml", config_map("b", ""));
    cluster.addons("app", "{name: a, manifests: [a.yaml]}, {name: bee, manifests: [b.yaml]}");
    cluster.settle("up -f app.yaml").exits(0);
    cluster.settle("forget -f app.yaml be").exits(2).says("did you mean `bee`");
    cluster.settle("forget -f app.yaml bee").exits(0).says("the next `up` takes it back");
    cluster.addons("app", "{name: a, manifests: [a.yaml]}");
    cluster.settle("up -f app.yaml").exits(0).says("no writes");
    cluster.settle("down -f app.yaml --yes").exits(0);
    assert!(cluster.has("configmap b") && !cluster.has("configmap a"));
}
