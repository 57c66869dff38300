//! Clusters that are crowded with what Settle does not manage.

use serde_json::{Value, json};
use settle_testbed::manifests::config_map;

use crate::{cost::Cost, meter::Meter};

fn fill(meter: &Meter, objects: &[Value], namespace: &str) {
    meter.shell(&meter.curl_applying(objects, namespace));
}

/// Times a wait for thousands of nodes. The controllers are stopped, or they would find that these nodes have no
/// kubelets. Nothing renews their leases, which therefore last an hour.
pub(crate) fn nodes() {
    let meter = Meter::new("{pools: []}");
    ["controllers", "scheduler"].iter().for_each(|process| meter.kill(process));
    let time = "2025-01-01T00:00:00Z";
    let condition = |name: &str| json!({"type": name, "status": if name == "Ready" { "True" } else { "False" }, "reason": "Kubelet", "message": "the kubelet has all that it needs", "lastHeartbeatTime": time, "lastTransitionTime": time});
    let images: Value = (0..20).map(|index| json!({"names": [format!("example.test/image-{index}@sha256:{:064}", 0), format!("example.test/image-{index}:1")], "sizeBytes": 1 << 28})).collect();
    let (room, conditions) = (
        json!({"cpu": "8", "memory": "32Gi", "pods": "110"}),
        ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition),
    );
    let labels: Value =
        (0..15).map(|index| (format!("example.test/label-{index}"), Value::from("some-value"))).collect();
    let node = |index: usize| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node-{index}"), "labels": labels}, "status": {"conditions": conditions, "images": images, "capacity": room, "allocatable": room}});
    // Only a creation takes the status.
    let create = |index: usize| {
        let options =
            format!("header = \"content-type: application/json\"\ndata = {}", json!(node(index).to_string()));
        ("/api/v1/nodes".to_owned(), options)
    };
    meter.shell(&meter.curl((0..5000).map(create)));
    let renewed = format!("{:.6}", jiff::Timestamp::now());
    let lease = |index: usize| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": format!("node-{index}")}, "spec": {"renewTime": renewed, "leaseDurationSeconds": 3600}});
    fill(&meter, &(0..5000).map(lease).collect::<Vec<_>>(), "kube-node-lease");
    println!("wait --nodes 5000: {}", meter.measure("settle wait --nodes 5000 --stable-for 0"));
}

pub(crate) fn foreign() {
    let meter = Meter::new("{}");
    let one = |stage: &str| {
        let apply = |round: usize| {
            meter.write("in.yaml", config_map(&format!("{stage}-{round}"), ""));
            meter.measure(&format!("settle apply -f in.yaml --name {stage}-{round}"))
        };
        let cost = Cost::median(&(0..9).map(apply).collect::<Vec<_>>());
        println!("one object, {stage}: {cost}");
    };
    one("empty");
    fill(&meter, &(0..50_000).map(|index| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("foreign-{index}")}})).collect::<Vec<_>>(), "default");
    one("crowded");
}
