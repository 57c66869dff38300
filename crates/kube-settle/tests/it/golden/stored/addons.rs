//! A cluster file for an existing cluster: its status, its inventory with a chart's release, the chart's delete hooks,
//! and the Secret with the settings of an injector that runs in a pod.
//!
//! The release ran `settle up --rehearse` twice, the first time with another color. So the status is at its second
//! generation, and the chart has been upgraded once.

use settle_testbed::{Cluster, eventually, manifests::user_range_policy, tools};

use super::{Fixture, assert_keeps, loaded_objects, read_json, writes};
use crate::SETTLE;

const INPUT: [&str; 4] = ["settle.yaml", "google.json", "shop/Chart.yaml", "shop/templates/all.yaml"];
/// Simulated nodes run no injector, so `--rehearse` leaves out its webhook.
const UP: &str = "up --rehearse --yes -o json";

#[test]
fn old_addons_restart_no_pod_and_their_delete_hooks_run() {
    tools::install(&tools::HELM);
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.use_helm(&tools::HELM_4);
    let mut fixture = Fixture::new("addons", &cluster);
    fixture.copy(&INPUT, &cluster, ".");
    fixture.load_objects(&cluster);
    let pods = || cluster.kubectl("get pods -A -o name");
    let objects_before = loaded_objects(&cluster);
    let pods_before = pods();

    // The stored identity keeps the file from being applied to another cluster.
    fixture.set("cluster", "the-uid-of-another-cluster");
    fixture.set("server", "elsewhere.test:6443");
    fixture.copy(&["status.json"], &cluster, "home/clusters/shop");
    cluster.settle(UP).exits(2).says("elsewhere.test:6443");

    fixture.set("cluster", cluster.kubectl("get namespace kube-system -o jsonpath={.metadata.uid}"));
    fixture.set("server", format!("127.0.0.1:{}", cluster.state(Cluster::NAME)["ports"]["apiServer"]));
    fixture.copy(&["status.json"], &cluster, "home/clusters/shop");
    cluster.settle("status -f settle.yaml --rehearse").exits(0);
    assert_eq!(loaded_objects(&cluster), objects_before);

    // The chart gets a record, which takes the place of the Secret with its delete hooks.
    let recorded = cluster.settle(UP).exits(0);
    assert_eq!(writes(&recorded), ["updated Deployment/web", "deleted Secret/settle-hooks-shop"]);
    assert_eq!(writes(&cluster.settle(UP).exits(0)), [""; 0]);
    assert_eq!(pods(), pods_before);
    cluster.helm("get values shop").exits(0).says("color: blue");
    assert_keeps(&read_json(&cluster.state_dir("shop").join("status.json")), &fixture.json("status.json"));

    remove_the_chart(&cluster, &fixture);
    assert_eq!(read_json(&cluster.state_dir("shop").join("status.json"))["observedGeneration"], 3);
}

#[test]
fn old_delete_hooks_run_for_a_chart_that_never_got_a_record() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let fixture = Fixture::new("addons", &cluster);
    fixture.copy(&INPUT, &cluster, ".");
    fixture.load_objects(&cluster);
    remove_the_chart(&cluster, &fixture);
}

#[test]
fn an_old_injector_gets_todays_port_and_user_with_a_new_image_or_if_it_has_no_pod() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let fixture = Fixture::new("addons", &cluster);
    fixture.copy(&INPUT, &cluster, ".");
    fixture.load_objects(&cluster);
    let up = format!("{UP} --only credentials");
    let port_and_user = || {
        let path = "{..targetPort},{..tcpSocket.port},{..runAsUser}";
        cluster.kubectl(&format!("get service,deployment injector -n settle-credentials -o jsonpath={path}"))
    };
    assert_eq!(writes(&cluster.settle(&up).exits(0)), [""; 0]);
    assert_eq!(port_and_user(), "8443,8443,65532");

    cluster.write("settle.yaml", fixture.text("settle.yaml").replace("settle:1", "settle:2"));
    cluster.settle("plan -f settle.yaml --only credentials").exits(0).says("0.0.0.0:10250");
    fixture.copy(&INPUT, &cluster, ".");

    // This is how the first release left the injector on OpenShift.
    cluster.put(&user_range_policy("settle-credentials"));
    cluster.settle("wait -f put.yaml").exits(0);
    cluster.kubectl("delete pods -n settle-credentials --all --grace-period 1");
    eventually("it has no pod", || {
        cluster.get("deployment injector -n settle-credentials")["status"]["replicas"].is_null().then_some(())
    });
    cluster.settle(&up).exits(0);
    assert_eq!(port_and_user(), "10250,10250,");
    assert_eq!(writes(&cluster.settle(&up).exits(0)), [""; 0]);
}

/// Once the chart has left the file, its hooks can come only from what is stored in the cluster.
fn remove_the_chart(cluster: &Cluster, fixture: &Fixture) {
    let file = fixture.text("settle.yaml");
    let without_chart = file.split_once("  - name: shop\n").unwrap().0;
    cluster.write("settle.yaml", without_chart);
    let removal = writes(&cluster.settle(UP).exits(0));
    let place = |write: &str| {
        let place = removal.iter().position(|other| other == write);
        place.unwrap_or_else(|| panic!("`{write}` is not in {removal:?}"))
    };
    assert!(place("created Job/pre-delete") < place("deleted Deployment/web"), "{removal:?}");
    assert!(place("deleted Deployment/web") < place("created Job/post-delete"), "{removal:?}");
    assert!(!cluster.has("configmap/installed secret/settle-hooks-shop"));
}
