//! The folder of a local cluster: `state.json`, `status.json` and `injector.json`.
//!
//! The release ran `settle up` twice, the first time with another `lifetime`, so the status is at its second
//! generation. The cluster's keys and its etcd data are not part of the fixture.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicU32, Ordering},
};

use serde_json::json;
use settle_testbed::{Sandbox, manifests};

use super::{Fixture, assert_keeps, read_json, until_all_have_ended, writes};
use crate::SETTLE;

const FOLDER: &str = "home/clusters/dev";
pub(super) const PROCESSES: [&str; 6] =
    ["apiServer", "controllers", "etcd", "injector", "nodes", "scheduler"];
const PORTS: [&str; 6] = ["apiServer", "controllers", "etcd", "etcdPeer", "injector", "scheduler"];
/// All that the release kept in the cluster's `pki` folder.
const PKI: [&str; 10] = [
    "admin.crt",
    "admin.key",
    "ca.crt",
    "etcd-ca.crt",
    "etcd.crt",
    "etcd.key",
    "server.crt",
    "server.key",
    "tokens.key",
    "tokens.pub",
];

/// The fixture, with a free port in place of each recorded one.
pub(super) fn fixture(sandbox: &Sandbox) -> Fixture {
    /// Each port is tried only once, so that no test's probe takes a port that another test has been given.
    static TRIED: AtomicU32 = AtomicU32::new(0);
    // Neither Settle nor the kernel picks ports this low, and the process id keeps two test runs apart.
    let first = 10_000 + std::process::id() % 200 * 40;
    let candidates = std::iter::repeat_with(|| first + TRIED.fetch_add(1, Ordering::Relaxed));
    let mut free = candidates.filter(|port| TcpListener::bind(format!("127.0.0.1:{port}")).is_ok());
    let mut fixture = Fixture::new("local", sandbox);
    for name in PORTS {
        fixture.set(&format!("{name}.port"), free.next().unwrap());
    }
    fixture
}

#[test]
fn the_processes_of_an_old_cluster_are_found_and_stopped() {
    let sandbox = Sandbox::new(SETTLE);
    let mut fixture = fixture(&sandbox);
    let mut stand_ins = fixture.start_stand_ins(&PROCESSES);
    fixture.copy(&["settle.yaml", "login.txt"], &sandbox, ".");
    fixture.copy(&["state.json", "status.json"], &sandbox, FOLDER);

    sandbox.settle("stop").exits(0);
    until_all_have_ended(&mut stand_ins);
    let mut expected = fixture.json("state.json");
    expected["processes"] = json!({});
    assert_keeps(&sandbox.state("dev"), &expected);
}

#[test]
fn an_old_cluster_keeps_its_ports_its_injector_and_its_status() {
    let sandbox = Sandbox::new(SETTLE);
    let folder = sandbox.state_dir("dev");
    let mut fixture = fixture(&sandbox);
    // The recorded processes have ended, as they have after a reboot.
    drop(fixture.start_stand_ins(&PROCESSES));
    fixture.copy(&["settle.yaml", "login.txt"], &sandbox, ".");
    fixture.copy(&["state.json", "status.json", "injector.json"], &sandbox, FOLDER);

    // A first start makes the keys and the data. The second has only those keys that the release made.
    sandbox.settle("up").exits(0);
    sandbox.settle("stop").exits(0);
    for entry in fs::read_dir(folder.join("pki")).unwrap() {
        let entry = entry.unwrap();
        if !PKI.iter().any(|name| entry.file_name() == *name) {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    fixture.copy(&["state.json"], &sandbox, FOLDER);
    sandbox.settle("up").exits(0);
    for (name, port) in fixture.json("state.json")["ports"].as_object().unwrap() {
        assert!(
            TcpStream::connect(format!("127.0.0.1:{port}")).is_ok(),
            "nothing listens on the port of {name}"
        );
    }

    // Settings that differ by a single byte would restart the injector.
    assert_eq!(fs::read_to_string(folder.join("injector.json")).unwrap(), fixture.text("injector.json"));
    fs::copy(folder.join("kubeconfig"), sandbox.kubeconfig()).unwrap();
    let pod = manifests::object("v1", "Pod", "app", &format!("spec: {}", manifests::pod_spec("", "")));
    sandbox.write("pod.yaml", pod);
    let injected = sandbox.kubectl("create -f pod.yaml --dry-run=server -o json");
    for expected in ["/etc/login.txt", "settle-credentials-env", "settle-credentials-registry"] {
        assert!(injected.contains(expected), "`{expected}` is not in {injected}");
    }

    // Starting the cluster has changed the times in its status, so the old status is put back.
    fixture.copy(&["status.json"], &sandbox, FOLDER);
    let old = fixture.json("status.json");
    let shown = sandbox.settle("status -f settle.yaml -o json").exits(0).events();
    let phase = shown.iter().rfind(|event| event["event"] == "phase").unwrap();
    assert_keeps(phase, &json!({"phase": "Ready", "observedGeneration": 2, "conditions": old["conditions"]}));
    assert_eq!(writes(&sandbox.settle("up -o json").exits(0)), [""; 0]);
    assert_keeps(&read_json(&folder.join("status.json")), &old);
}
