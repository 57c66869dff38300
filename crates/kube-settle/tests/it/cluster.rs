//! The verdict on a whole cluster.

use serde_json::json;
use settle_testbed::{ApiServer, Cluster, Sandbox, eventually, manifests::*};

use crate::SETTLE;

#[test]
fn counts_mean_at_least_and_no_count_means_all() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    cluster.settle("status").exits(3).says("nodes 0/1");
    cluster.settle("status --nodes 0").exits(0);
    let mut wait = cluster.start("wait --nodes 2 --control-planes 1 --stable-for 0");
    for (name, is_ready) in [("sick", false), ("a", true), ("b", true), ("c", true)] {
        cluster.set_node(name, is_ready);
    }
    wait.until_it_says("nodes 3/2, control planes 0/1");
    cluster.kubectl("label node sick b node-role.kubernetes.io/control-plane=");
    wait.finish().exits(0).says("nodes 3/2, control planes 1/1");
    cluster.settle("status").exits(3).says("nodes 3/4").says("node/sick: the network plugin is not ready");
    cluster.settle("status --waive no/sick").exits(0);
}

#[test]
fn a_flap_restarts_the_window_and_a_stable_cluster_needs_none() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    eventually("the default window is met at once", || {
        (!cluster.settle("wait").exits(0).stderr.contains("must stay")).then_some(())
    });
    cluster.set_node("flaky", true);
    let mut wait = cluster.start("wait --stable-for 1h");
    wait.until_it_says("it must stay so");
    // Both changes are waiting when it next looks.
    wait.signal("STOP");
    cluster.set_node("flaky", false);
    cluster.set_node("flaky", true);
    wait.signal("CONT");
    wait.until_it_has_said(2, "it must stay so");
    cluster.settle("wait --stable-for 1h --timeout 3s").exits(3).says("had not yet been stable for 60m0s");
}

#[test]
fn kube_system_and_api_services_are_part_of_the_cluster() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.put(&deployment("dns", &gate("dns")).replace("name: dns}", "name: dns, namespace: kube-system}"));
    cluster.put(&dead_api_service("dead.test"));
    let mut wait = cluster.start("wait");
    wait.until_it_says("kube-system workloads 0/1, APIServices ");
    cluster
        .settle("status")
        .exits(3)
        .says("deployment/dns in kube-system: ")
        .says("apiservice/v1.dead.test: ");
    cluster.kubectl("label node node-1 gate-dns=open");
    wait.until_it_says("kube-system workloads 1/1, APIServices ");
    cluster.kubectl("delete apiservice v1.dead.test");
    wait.finish().exits(0).says("it must stay so for 5s");
}

#[test]
fn so_are_calico_system_and_the_cluster_operators_of_openshift() {
    const OPENSHIFT: &str = "config.openshift.io/v1";
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.put(&stand_in_crd(OPENSHIFT, "ClusterOperator", "Cluster"));
    cluster.kubectl("wait -f put.yaml --for condition=Established --timeout 1m");
    cluster.put(&object(OPENSHIFT, "ClusterOperator", "dns", ""));
    let report = |available: &str, progressing: &str, degraded: &str| {
        let conditions = [("Available", available), ("Progressing", progressing), ("Degraded", degraded)]
            .map(|(name, status)| json!({"type": name, "status": status, "message": "it says why"}));
        cluster.set_status("clusteroperator dns", &json!({"conditions": conditions}));
    };
    for (available, progressing, degraded, cause) in [
        ("False", "False", "False", "Available is False"),
        ("True", "True", "False", "Progressing is True"),
        ("True", "False", "True", "Degraded is True"),
    ] {
        report(available, progressing, degraded);
        cluster.settle("status").exits(3).says(&format!("clusteroperator/dns: {cause}: it says why"));
    }

    // The namespace appears during the wait, as it does when Calico's operator starts.
    let mut wait = cluster.start("wait --stable-for 0");
    wait.until_it_says("ClusterOperators 0/1");
    cluster.kubectl("create namespace calico-system");
    let typha = deployment("typha", &gate("typha"));
    cluster.put(&typha.replace("name: typha}", "name: typha, namespace: calico-system}"));
    wait.until_it_says("calico-system workloads 0/1, ClusterOperators 0/1");

    cluster.kubectl("create clusterrole nodes --verb list,watch --resource nodes,apiservices");
    cluster.kubectl("create clusterrolebinding nodes --clusterrole nodes --serviceaccount default:narrow");
    cluster
        .kubectl("create rolebinding view -n kube-system --clusterrole view --serviceaccount default:narrow");
    cluster.kubeconfig_with_role("narrow", "[]");
    cluster.settle("status --kubeconfig narrow").exits(0);

    report("True", "False", "False");
    wait.until_it_says("calico-system workloads 0/1, ClusterOperators 1/1");
    cluster.kubectl("label node node-1 gate-typha=open");
    wait.finish().exits(0).says("calico-system workloads 1/1, ClusterOperators 1/1");
}

#[test]
fn up_applies_the_network_plugin_before_it_waits_for_nodes() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    cluster.set_node("joining", false);
    cluster.write("cni.yaml", config_map("cni", ""));
    cluster.cluster_file(
        "theirs",
        "{provider: {existing: {}}, addons: [{name: cni, manifests: [cni.yaml]}], ready: {stableFor: 0s}}",
    );
    let mut up = cluster.start("up -f theirs.yaml");
    up.until_it_says("nodes 0/1");
    up.until_it_says("configmap/cni");
    assert!(cluster.has("configmap cni"));
    cluster.set_node("joining", true);
    up.finish().exits(0).says("nodes 1/1");
}

#[test]
fn three_api_servers_count_until_one_is_killed() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let mut wait = cluster.start("wait --api-servers 3 --stable-for 1h");
    wait.until_it_says("API servers 1/3");
    let (Some(_second), Some(third)) = (ApiServer::start(&cluster, 2), ApiServer::start(&cluster, 3)) else {
        return;
    };
    wait.until_it_says("API servers 3/3");
    cluster.settle("status --api-servers 3").exits(0);
    let earlier = wait.output().stderr.matches("API servers 2/3").count();
    drop(third);
    wait.until_it_has_said(earlier + 1, "API servers 2/3");
    assert_eq!(
        cluster
            .kubectl("get leases -n kube-system -l apiserver.kubernetes.io/identity -o name")
            .lines()
            .count(),
        3
    );
    cluster.settle("status --api-servers 3").exits(3).says("API servers 2/3");
}

#[test]
fn api_servers_are_counted_by_their_pods_or_else_their_endpoints() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let pod = |name: &str, rest: &str| {
        let metadata = format!("{name}, namespace: kube-system, labels: {{component: kube-apiserver}}");
        object("v1", "Pod", &metadata, &format!("spec: {}", pod_spec("", rest)))
    };
    cluster.put(&[pod("a", ""), pod("b", ""), pod("c", &gate("never"))].concat());
    cluster.settle("wait --api-servers 2 --stable-for 0").exits(0);
    cluster.settle("status --api-servers 3").exits(3).says("API servers 2/3");

    cluster.kubectl("create clusterrole nodes --verb list,watch --resource nodes,apiservices,endpointslices");
    cluster.kubectl("create clusterrolebinding nodes --clusterrole nodes --serviceaccount default:managed");
    cluster.kubeconfig_with_role("managed", "[]");
    let endpoints = json!([{"addresses": ["192.0.2.1"]}, {"addresses": ["192.0.2.2"]}, {"addresses": ["192.0.2.3"], "conditions": {"ready": false}}]);
    cluster.put(&object(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        "kubernetes",
        &format!("addressType: IPv4, endpoints: {endpoints}"),
    ));
    cluster.settle("status ns/none --api-servers 3 --kubeconfig managed").says("API servers 2/3");
}

#[test]
fn a_cluster_file_is_ready_only_once_it_is_applied_as_it_stands() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("app.yaml", config_map("c", "a: one") + &job("j", "ttlSecondsAfterFinished: 0", "", ""));
    sandbox.cluster_file("c", "{addons: [{name: app, manifests: [app.yaml]}], ready: {stableFor: 0s}}");
    assert_eq!(
        sandbox.settle("status -f c.yaml -o json").exits(3).says("has not been brought up").summary()["ok"],
        false
    );
    sandbox.settle("up -f c.yaml").exits(0);
    assert_eq!(sandbox.settle("status -f c.yaml -o json").exits(0).summary()["phase"], "Ready");

    sandbox.write("app.yaml", config_map("c", "a: two"));
    sandbox
        .settle("status -f c.yaml")
        .exits(3)
        .says("configmap/c in default (app.yaml:2): differs from its manifest");
    let mut wait = sandbox.start("wait -f c.yaml");
    wait.until_it_says("differs");
    sandbox.settle("up -f c.yaml").exits(0).says("1 updated");
    wait.finish().exits(0);
}
