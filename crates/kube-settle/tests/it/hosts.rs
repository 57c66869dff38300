//! The life of a real kubeadm cluster. It is one test, since each part needs the one before.

use serde_json::json;
use settle_testbed::{Hosts, Outcome, manifests::*};

use crate::SETTLE;

/// Until this has run on a node, the node is not ready.
fn network_plugin() -> String {
    let bridge = json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]});
    let script = json!(format!("echo '{bridge}' >/cni/10-lab.conflist; exec sleep 99999"));
    let pod = "hostNetwork: true, tolerations: [{operator: Exists}], volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]";
    workload(
        "DaemonSet",
        "network",
        "",
        &format!("command: [sh, -c, {script}], volumeMounts: [{{name: cni, mountPath: /cni}}]"),
        pod,
    )
}

/// A pod on `node` that has no controller.
fn lone_pod(name: &str, node: &str) -> String {
    let spec = pod_spec("", &format!("nodeName: {node}, hostNetwork: true"));
    object("v1", "Pod", &format!("{name}, labels: {{app: lone}}"), &format!("spec: {spec}"))
}

/// Each step that was started, as `host step`, and each operation.
fn work(outcome: &Outcome) -> (Vec<String>, Vec<String>) {
    let events = outcome.events();
    let text = |event: &serde_json::Value, key: &str| event[key].as_str().map(str::to_owned);
    let steps = events
        .iter()
        .filter(|event| event["state"] == "running")
        .filter_map(|event| Some(text(event, "host")? + " " + &text(event, "step")?));
    let mut operations: Vec<String> = events.iter().filter_map(|event| text(event, "operation")).collect();
    operations.dedup();
    (steps.collect(), operations)
}

#[test]
fn hosts_become_a_cluster_that_grows_upgrades_and_shrinks() {
    let Some(hosts) = Hosts::start(SETTLE, 5, true) else { return };
    hosts.write("network.yaml", network_plugin());
    hosts.write("app.yaml", deployment("app", "nodeSelector: {tier: web}"));
    let run = |command: &str, version: &str, machines: &[&str]| {
        hosts.write("metal.yaml", include_str!("kubeadm.yaml").replace("MACHINES", &machines.join(", ")));
        hosts.settle(&format!("{command} -f metal.yaml --set VERSION={version} --timeout 7m -o json"))
    };
    let nodes = || {
        hosts.kubectl(
            "get nodes -o jsonpath={range.items[*]}{.metadata.name}={.status.nodeInfo.kubeletVersion},{end}",
        )
    };
    let create = |manifest: &str| {
        hosts.write("new.yaml", manifest);
        hosts.kubectl("create -f new.yaml");
    };
    let cordoned = || hosts.kubectl("get nodes --field-selector spec.unschedulable=true -o name");
    let (h1, h2, h3, h4) = (
        "{name: h1, roles: [control-plane]}",
        "{name: h2, labels: {tier: web}, nodeIP: 10.98.0.12}",
        "{name: h3}",
        "{name: h4}",
    );
    let h5 = "{name: h5, roles: [control-plane]}";

    let first = run("up", "1.33.4", &[h1, h2, h3]).exits(0);
    assert_eq!(
        work(&first).1,
        ["provision hosts h1, h2, h3", "create the cluster", "add hosts h2, h3", "update host h1: address"]
    );
    assert_eq!(first.phases(), ["Creating", "Ready"]);
    assert_eq!(hosts.kubectl("get pods -l app=app -o jsonpath={..nodeName}={..phase}"), "h2=Running");
    assert_eq!(work(&run("up", "1.33.4", &[h1, h2, h3]).exits(0)), (vec![], vec![]));

    assert_eq!(
        work(&run("up", "1.33.4", &[h1, h2, h3, h4]).exits(0)).0,
        ["h4 runtime", "h4 old-etcd", "h4 own-network", "h4 kubernetes", "h4 kubeadm-join"]
    );
    create(&lone_pod("on-h3", "h3"));
    run("up", "1.33.4", &[h1, h2, h5])
        .exits(2)
        .says("this would remove host h3, and remove host h4, and evict pod/on-h3 in default, which nothing");
    hosts.on(
        "h3",
        "test -e /etc/cni/net.d/10-lab.conflist && touch /etc/cni/net.d/declared && iptables -N OWN",
    );
    assert_eq!(
        work(&run("up --yes", "1.33.4", &[h1, h2, h5]).exits(0).says("h3 keeps the cluster's iptables")).1,
        ["provision host h5", "add host h5", "remove host h3", "remove host h4"]
    );
    assert_eq!(nodes(), "h1=v1.33.4,h2=v1.33.4,h5=v1.33.4,");
    hosts.on("h3", "test ! -e /etc/kubernetes/kubelet.conf && iptables -S OWN");
    assert_eq!(hosts.on("h3", "ls /etc/cni/net.d").trim(), "declared\nearlier");
    hosts.kubectl("wait -n kube-system pod/etcd-h5 pod/kube-apiserver-h5 --for condition=Ready --timeout 2m");

    run("status", "1.34.3", &[h1, h2, h5]).exits(3).says("upgrade the control plane");
    create(&(lone_pod("on-h1", "h1") + &lone_pod("on-h5", "h5")));
    run("up", "1.34.3", &[h2, h1, h5])
        .exits(2)
        .says("this would evict pod/on-h1 in default, pod/on-h5 in default, which nothing will make anew");
    assert_eq!(cordoned(), "");
    let upgrade = run("up --yes", "1.34.3", &[h2, h1, h5]).exits(0).says("draining node h2");
    assert_eq!([hosts.kubectl("get pods -l app=lone -o name"), cordoned()], ["", ""]);
    for plane in ["h1", "h5"] {
        assert!(hosts.on(plane, "cat /run/server-before-kubelet").contains("kube-apiserver:v1.34.3"));
    }
    assert_eq!(
        work(&upgrade).1,
        ["the control plane", "host h1", "host h5", "host h2"]
            .map(|what| format!("upgrade {what} from 1.33.4 to 1.34.3"))
    );
    assert_eq!(
        (upgrade.phases(), nodes().as_str()),
        (vec!["Updating".into(), "Ready".into()], "h1=v1.34.3,h2=v1.34.3,h5=v1.34.3,")
    );
    assert!(hosts.kubectl("get --raw /version").contains("v1.34.3"));

    let lost = |name: &str| {
        object("v1", "Node", &format!("{name}, labels: {{node-role.kubernetes.io/control-plane: ''}}"), "")
    };
    create(&(lost("lost-1") + &lost("lost-2")));
    run("up --yes", "1.34.3", &[h1, h2]).exits(2).says("etcd would lose its quorum");
    hosts.kubectl("delete node lost-1 lost-2");
    run("up --yes", "1.34.3", &[h1, h2]).exits(0);
    assert_eq!(nodes(), "h1=v1.34.3,h2=v1.34.3,");

    // The annotation stands for an upgrade of the last node that was interrupted, and is now taken up again.
    run("up --yes --no-wait", "1.34.3", &[h1]).exits(0);
    let budget = "spec: {minAvailable: 1, selector: {matchLabels: {app: lone}}}";
    create(&(lone_pod("last", "h1") + &object("policy/v1", "PodDisruptionBudget", "lone", budget)));
    hosts.kubectl("wait pod/last --for condition=Ready --timeout 2m");
    hosts.kubectl("annotate node h1 kubesettle.dev/upgrading-from=1.33.4");
    let alone = run("up --no-wait", "1.34.3", &[h1]).exits(0).says("its pods have nowhere to go");
    assert_eq!(work(&alone).0, ["h1 kubeadm-upgrade"]);
    assert_eq!(hosts.kubectl("get pod last -o jsonpath={.status.phase}"), "Running");

    run("down --yes", "1.34.3", &[h1]).exits(0);
    hosts.on("h1", "test ! -e /etc/kubernetes/admin.conf && test ! -e /etc/cni/net.d/10-lab.conflist");
}
