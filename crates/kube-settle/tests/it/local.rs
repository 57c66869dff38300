//! The local provider: processes, files, restarts and faults.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, process::Command};

use serde_json::json;
use settle_testbed::{Cluster, Outcome, Sandbox, eventually, manifests::*, tools};

use crate::SETTLE;

const PROCESSES: [&str; 5] = ["etcd", "apiServer", "controllers", "scheduler", "nodes"];

fn kill_all(cluster: &Cluster) {
    PROCESSES.iter().for_each(|process| cluster.signal("test", process, "KILL"));
    eventually("all have exited", || cluster.processes("test").is_empty().then_some(()));
}

fn squat(port: &str) -> TcpListener {
    eventually("the port is free", || TcpListener::bind(format!("127.0.0.1:{port}")).ok())
}

#[test]
fn only_the_owner_gets_in() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let folder = cluster.state_dir("test");
    let secrets = fs::read_dir(folder.join("pki")).unwrap().map(|entry| entry.unwrap().path());
    for path in secrets.chain([folder.join("kubeconfig"), folder.join("etcd"), folder.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    cluster.try_kubectl("get secrets --as nobody").exits(1).says("Forbidden");

    // kubectl serves as an HTTPS client here.
    for port in ["etcd", "etcdPeer"].map(|name| cluster.state("test")["ports"][name].clone()) {
        let ask = |identity: &str| {
            let pki = "home/clusters/test/pki";
            let mut kubectl = cluster.kubectl_command(&format!(
                "--kubeconfig /dev/null --server https://127.0.0.1:{port} --certificate-authority {pki}/etcd-ca.crt \
                 --client-certificate {pki}/{identity}.crt --client-key {pki}/{identity}.key get --raw /version"
            ));
            Outcome::of(kubectl.env("DISABLE_HTTP2", "1"))
        };
        ask("etcd").exits(0).says("etcdserver");
        ask("admin").exits(1).never_says("etcdserver");
    }
}

#[test]
fn data_survives_a_restart_and_a_taken_port() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.put(&config_map("kept", "a: b"));
    kill_all(&cluster);
    let port = cluster.state("test")["ports"]["apiServer"].to_string();
    let squatter = squat(&port);
    cluster.settle("up -f test.yaml").exits(1).says(&format!("kube-apiserver cannot listen on port {port}"));
    drop(squatter);
    cluster.settle("up -f test.yaml").exits(0).says("etcd had stopped");
    assert_eq!(cluster.state("test")["ports"]["apiServer"].to_string(), port);
    assert_eq!(cluster.get("configmap kept")["data"]["a"], "b");

    kill_all(&cluster);
    let ports = ["apiServer", "etcd", "etcdPeer"].map(|name| cluster.state("test")["ports"][name].clone());
    let _squatters = ports.map(|port| squat(&port.to_string()));
    cluster.settle("up -f test.yaml").exits(1).says("Address already in use");
    cluster.settle("up -f test.yaml").exits(0).says("is still taken");
    assert_eq!(cluster.get("configmap kept")["data"]["a"], "b");
}

#[test]
fn a_process_that_dies_is_named_and_started_again() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.write("app.yaml", deployment("app", &gate("dies")));
    cluster.cluster_file("test", "{addons: [{name: app, manifests: [app.yaml]}]}");
    let mut up = cluster.start("up -f test.yaml");
    up.until_it_says("0 of 1 pods ready");
    cluster.signal("test", "scheduler", "KILL");
    up.finish().exits(1).says("error: kube-scheduler stopped").says("logs/kube-scheduler.log");

    cluster.kubectl("label node node-1 gate-dies=open");
    cluster
        .settle("up -f test.yaml")
        .exits(0)
        .says("kube-scheduler had stopped")
        .never_says("etcd had stopped");
    assert_eq!(cluster.get("deployment app")["status"]["readyReplicas"], 1);
}

#[test]
fn own_binaries_are_checked_and_their_last_words_shown() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.cluster_file("own", "{provider: {local: {binaries: bin}}}");
    let broken = sandbox.write("bin/etcd", "#!/bin/sh\necho 'no space left on device' >&2; exit 7\n");
    sandbox.settle("up -f own.yaml").exits(2).says("own.yaml:4").says("no executable etcd, kube-apiserver");

    fs::set_permissions(&broken, fs::Permissions::from_mode(0o755)).unwrap();
    let link = |package: &_, name: &str| {
        std::os::unix::fs::symlink(tools::install(package).join(name), sandbox.path("bin").join(name))
    };
    tools::SERVER.programs.iter().for_each(|name| link(&tools::SERVER, name).unwrap());
    sandbox
        .settle("up -f own.yaml")
        .exits(1)
        .says("etcd stopped (exit status: 7)")
        .says("| no space left on device");

    fs::remove_file(broken).unwrap();
    link(&tools::ETCD, "etcd").unwrap();
    sandbox.settle("up -f own.yaml").exits(0);
    assert_eq!(sandbox.processes("own").len(), 5);
}

#[test]
fn down_spares_other_clusters_and_a_process_that_took_over_an_id() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.cluster_file("other", "{pools: []}");
    cluster.settle("up -f other.yaml").exits(0);
    cluster.settle("down -f other.yaml").exits(2).says("--yes");

    cluster.signal("other", "scheduler", "KILL");
    let mut sleep = Command::new("sleep");
    let bystander = settle_testbed::Running::start(std::os::unix::process::CommandExt::process_group(
        sleep.arg("600"),
        0,
    ));
    let mut state = cluster.state("other");
    state["processes"]["scheduler"]["pid"] = bystander.id().into();
    cluster.write("home/clusters/other/state.json", state.to_string());

    cluster.settle("down -f other.yaml --yes").exits(0);
    assert_eq!(cluster.processes("other"), [""; 0]);
    assert!(fs::read_to_string(format!("/proc/{}/status", bystander.id())).unwrap().contains("sleeping"));
    assert_eq!(cluster.kubectl("get --raw /readyz"), "ok");
}

#[test]
fn simulated_nodes_follow_their_pools_keep_their_leases_and_delete_pods() {
    let pools = |count| {
        format!(
            "{{pools: [{{name: a}}, {{name: b, count: {count}, taints: [{{key: k, effect: NoSchedule}}]}}]}}"
        )
    };
    let cluster = Cluster::fresh(SETTLE, &pools(1));
    let renewed =
        || cluster.try_kubectl("get lease a-1 -n kube-node-lease -o jsonpath={.spec.renewTime}").stdout;
    let first = eventually("the lease exists", || Some(renewed()).filter(|time| !time.is_empty()));

    cluster.cluster_file("test", &pools(2));
    cluster.settle("up -f test.yaml").exits(0).says("nodes 3/3");
    assert_eq!(cluster.get("node b-2")["spec"]["taints"], json!([{"key": "k", "effect": "NoSchedule"}]));
    cluster.write("pod.yaml", object("v1", "Pod", "p", &format!("spec: {}", pod_spec("", ""))));
    cluster.settle("apply -f pod.yaml").exits(0).says("no container runs");
    assert_eq!(cluster.get("pod p")["spec"]["nodeName"], "a-1");
    cluster.kubectl("delete pod p --timeout 2m");
    eventually("the lease is renewed", || (renewed() > first).then_some(()));

    cluster.cluster_file("test", &pools(1));
    cluster.settle("up -f test.yaml").exits(0).says("nodes 2/2");
    cluster.cluster_file("test", "{version: 1.33.4}");
    cluster.settle("up -f test.yaml").exits(2).says("runs Kubernetes 1.34.3");
}

#[test]
fn state_of_a_newer_format_is_refused_and_kept() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.cluster_file("new", "{}");
    let state = sandbox.write("home/clusters/new/state.json", r#"{"format": 2}"#);
    sandbox.settle("up -f new.yaml").exits(2).says("has format 2");
    sandbox.settle("down -f new.yaml --yes").exits(2).says("upgrade Settle");
    assert!(state.exists());
}

#[test]
fn the_kubeconfig_is_merged_only_when_asked() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let theirs = "apiVersion: v1\nkind: Config\nusers:\n- name: 'no'\n  user: {token: '0123', as: 'on'}\n";
    let path = cluster.write("theirs", theirs);
    cluster.settle("kubeconfig -f test.yaml --kubeconfig theirs").exits(0).says("settle-test");
    assert_eq!(fs::read_to_string(&path).unwrap(), theirs);
    for _ in 0..2 {
        cluster.settle("kubeconfig -f test.yaml --kubeconfig theirs --merge").exits(0);
    }
    assert_eq!(cluster.kubectl("--kubeconfig theirs get --raw /readyz"), "ok");
    let merged: serde_json::Value =
        serde_json::from_str(&cluster.kubectl("--kubeconfig theirs config view --raw -o json")).unwrap();
    assert_eq!(merged["users"][0], json!({"name": "no", "user": {"token": "0123", "as": "on"}}));
    assert_eq!(merged["users"].as_array().unwrap().len(), 2);
}
