//! What stands in the way of a new object or a new revision goes first.

use settle_testbed::{Cluster, eventually, manifests::*};

use crate::SETTLE;

const PRUNE: &str = "apply -f in.yaml --name app --prune";

fn service(metadata: &str, node_port: u16) -> String {
    object(
        "v1",
        "Service",
        metadata,
        &format!("spec: {{type: NodePort, ports: [{{port: 80, nodePort: {node_port}}}]}}"),
    )
}

#[test]
fn a_node_port_passes_from_a_service_that_is_pruned_or_gives_it_up() {
    let cluster = Cluster::shared(SETTLE, "node-port");
    let holders = || cluster.kubectl("get services -o jsonpath={..metadata.name}:{..nodePort}");
    cluster.write("in.yaml", service("old", 30011));
    cluster.settle(PRUNE).exits(0);

    cluster.write("in.yaml", service("new", 30011));
    cluster.settle("apply -f in.yaml --name app").exits(1).says("--prune hands it over");
    let why = "goes first, since service/new needs its node port 30011";
    cluster.settle("plan -f in.yaml --name app").exits(0).says(why);
    cluster.settle(PRUNE).exits(0).says(why);
    assert_eq!(holders(), "new:30011");

    cluster.write("in.yaml", service("added", 30011) + &service("new", 30012));
    cluster.settle(PRUNE).exits(0).never_says("deleted");
    assert_eq!(holders(), "added new:30011 30012");
}

#[test]
fn a_holder_that_the_guard_keeps_is_named_and_nothing_changes() {
    let cluster = Cluster::shared(SETTLE, "kept-port");
    cluster.write("in.yaml", service("old, annotations: {helm.sh/resource-policy: keep}", 30013));
    cluster.settle(PRUNE).exits(0);
    cluster.write("in.yaml", service("new", 30013) + &config_map("c", ""));
    cluster.settle(PRUNE).exits(1).says("which cannot be pruned: it is marked");
    assert!(cluster.has("service old") && !cluster.has("configmap c"));
}

#[test]
fn a_host_port_passes_to_a_renamed_daemon_set_even_if_an_earlier_run_made_it() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "host-port") else { return };
    let write = |name: &str| {
        cluster.write(
            "in.yaml",
            workload("DaemonSet", name, "", "ports: [{containerPort: 80, hostPort: 19100}]", ""),
        )
    };
    write("first");
    cluster.settle(PRUNE).exits(0);
    write("second");
    cluster.settle("plan -f in.yaml --name app").exits(0).says("needs its host port 19100");
    cluster.settle(PRUNE).exits(0).says("goes first");
    write("third");
    cluster.settle("apply -f in.yaml --name app --no-wait").exits(0);
    cluster.settle(PRUNE).exits(0).says("goes first");
    assert_eq!(
        cluster.kubectl("get daemonsets -o jsonpath={.items[*].metadata.name}:{..numberReady}"),
        "third:1"
    );
}

#[test]
fn an_old_workload_stays_while_the_new_one_is_held_up_by_something_else() {
    let cluster = Cluster::shared(SETTLE, "no-handover");
    let port = "ports: [{containerPort: 80, hostPort: 19101}]";
    cluster.write("in.yaml", workload("Deployment", "old", "", port, ""));
    cluster.settle(PRUNE).exits(0);
    cluster.write("in.yaml", workload("Deployment", "new", "", port, &gate("never")));
    cluster.settle(&format!("{PRUNE} --timeout 4s")).exits(3);
    assert!(cluster.has("deployment old"));
}

#[test]
fn a_workload_is_pruned_from_an_input_that_has_waves() {
    let cluster = Cluster::shared(SETTLE, "pruned-in-waves");
    let waves =
        config_map("early", "") + &config_map("late, annotations: {argocd.argoproj.io/sync-wave: '1'}", "");
    cluster.write("in.yaml", waves.clone() + &workload("Deployment", "old", "", "", ""));
    cluster.settle(PRUNE).exits(0);
    cluster.write("in.yaml", waves);
    cluster.settle("plan -f in.yaml --name app").exits(0).says("deployment/old");
    cluster.settle(PRUNE).exits(0);
    assert!(!cluster.has("deployment old"));
}

#[test]
fn a_stateful_set_that_is_stuck_on_a_broken_revision_gets_the_mended_one() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "unstuck") else { return };
    let write = |script: &str| {
        let probe = "readinessProbe: {exec: {command: [test, -e, /tmp/up]}, periodSeconds: 1}";
        let container = format!("command: [sh, -c, '{script}'], {probe}");
        cluster.write("in.yaml", workload("StatefulSet", "db", "replicas: 2", &container, ""))
    };
    write("touch /tmp/up; sleep 999");
    cluster.settle(PRUNE).exits(0);
    write("exit 3");
    cluster.settle(&format!("{PRUNE} --no-wait")).exits(0);
    eventually("db-1 has crashed", || {
        (cluster.try_kubectl("get pod db-1 -o jsonpath={..lastState.terminated.exitCode}").stdout == "3")
            .then_some(())
    });
    write("touch /tmp/up; sleep 998");
    cluster
        .settle(PRUNE)
        .exits(0)
        .says("pod/db-1 in unstuck: it has a broken revision")
        .never_says("pod/db-0 in unstuck: it has");
    assert_eq!(cluster.kubectl("get pods -o jsonpath={..command}").matches("998").count(), 2);
}

#[test]
fn nothing_is_handed_over_to_a_service_that_cannot_get_all_its_ports() {
    let cluster = Cluster::shared(SETTLE, "all-ports");
    cluster.put(&service("theirs", 30015));
    cluster.write("in.yaml", service("old", 30014));
    cluster.settle(PRUNE).exits(0);

    let ports = "{name: a, port: 80, nodePort: 30014}, {name: b, port: 81, nodePort: 30015}";
    cluster.write(
        "in.yaml",
        object("v1", "Service", "new", &format!("spec: {{type: NodePort, ports: [{ports}]}}")),
    );
    cluster.settle(PRUNE).exits(1).says("30015").says("nothing was applied");
    cluster.write("in.yaml", service("one", 30016) + &service("other", 30016));
    cluster.settle(PRUNE).exits(1).says("asks for the node port 30016, and so does service/one");
    assert_eq!(cluster.kubectl("get services -o jsonpath={..metadata.name}"), "old theirs");
}

#[test]
fn an_old_workload_whose_own_anti_affinity_keeps_the_new_pods_out_goes_first() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "repelled") else { return };
    let term = "{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: new}}}";
    let affinity = format!(
        "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}"
    );
    cluster.write("in.yaml", workload("DaemonSet", "old", "", "", &affinity));
    cluster.settle(PRUNE).exits(0);
    cluster.write("in.yaml", deployment("new", ""));
    cluster.settle(PRUNE).exits(0).says("goes first, since deployment/new needs its nodes");
    assert_eq!(cluster.get("deployment new")["status"]["readyReplicas"], 1);
}
