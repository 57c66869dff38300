//! Many objects, many nodes, many foreign objects and many clusters.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use settle_testbed::{Operator, Outcome, eventually, manifests::*};

use crate::{
    apply,
    meter::{Cost, Meter},
};

fn fill(meter: &Meter, objects: &[Value], namespace: &str) {
    for batch in objects.chunks(1000) {
        Outcome::of(&mut meter.program("curl".as_ref(), meter.curl_applying(batch, namespace))).exits(0);
    }
}

pub(crate) fn objects() {
    let meter = Meter::new("{}");
    let [few, many] = [1000, 10_000].map(|count| {
        apply::objects(&meter, count);
        meter.kubectl(&format!("create namespace n{count}"));
        let costs = [(); 2].map(|()| {
            meter.measure_settle(&format!("apply --name bench -f chart/templates/all.yaml -n n{count}"))
        });
        println!("{count:6} objects: first {}, again {}", costs[0], costs[1]);
        costs
    });
    for (run, few, many) in [("first", few[0], many[0]), ("again", few[1], many[1])] {
        println!(
            "{run}: time grows {:.1} times, memory {:.1} times",
            many.seconds / few.seconds,
            many.megabytes / few.megabytes
        );
    }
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
    let name_and_query = regex::Regex::new(r"/node-\d+\?fieldManager=floor&force=true").unwrap();
    for batch in (0..5000).collect::<Vec<usize>>().chunks(1000) {
        let arguments = meter.curl_applying(&batch.iter().copied().map(node).collect::<Vec<_>>(), "");
        let applies = fs::read_to_string(meter.path("curl.conf")).unwrap();
        let creations = name_and_query
            .replace_all(&applies, "")
            .replace("PATCH", "POST")
            .replace("apply-patch+yaml", "json");
        meter.write("curl.conf", creations);
        Outcome::of(&mut meter.program("curl".as_ref(), arguments)).exits(0);
    }
    let renewed = format!("{:.6}", jiff::Timestamp::now());
    let lease = |index: usize| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": format!("node-{index}")}, "spec": {"renewTime": renewed, "leaseDurationSeconds": 3600}});
    fill(&meter, &(0..5000).map(lease).collect::<Vec<_>>(), "kube-node-lease");
    println!("wait --nodes 5000: {}", meter.measure_settle("wait --nodes 5000 --stable-for 0"));
}

pub(crate) fn foreign() {
    let meter = Meter::new("{}");
    let one = |stage: &str| {
        let apply = |round: usize| {
            meter.write("in.yaml", config_map(&format!("{stage}-{round}"), ""));
            meter.measure_settle(&format!("apply -f in.yaml --name {stage}-{round}"))
        };
        let cost = Cost::median(&(0..9).map(apply).collect::<Vec<_>>());
        println!("one object, {stage}: {cost} ({:.0} ms)", cost.seconds * 1000.0);
    };
    one("empty");
    fill(&meter, &(0..50_000).map(|index| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("foreign-{index}")}})).collect::<Vec<_>>(), "default");
    one("crowded");
}

pub(crate) fn operator() {
    const CLUSTERS: usize = 200;
    // As long as a watch lasts.
    const IDLE: Duration = Duration::from_secs(120);
    let meter = Meter::new("{}");
    let operator = Operator::start(&mut Operator::install(&meter, ""));
    let resource = |index: usize| {
        let name = format!("c{index}");
        Operator::resource(
            &name,
            &(config_map(&name, "a: b")
                + &workload(
                    "Deployment",
                    &name,
                    "",
                    &format!("envFrom: [{{configMapRef: {{name: {name}}}}}]"),
                    "",
                )),
            "",
        )
    };
    let started = Instant::now();
    meter.put(&(Operator::tenant("default") + &(0..CLUSTERS).map(resource).collect::<String>()));
    eventually("all are ready", || {
        operator
            .get("/metrics")
            .contains(&format!("settle_clusters{{phase=\"Ready\"}} {CLUSTERS}"))
            .then_some(())
    });
    println!("{CLUSTERS} resources are Ready after {:.1} s", started.elapsed().as_secs_f64());
    std::thread::sleep(Duration::from_secs(10));
    let before = meter.requests();
    std::thread::sleep(IDLE);
    let status = fs::read_to_string(format!("/proc/{}/status", operator.process.id())).unwrap();
    let peak: f64 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    println!(
        "idle: {:.1} requests a second; peak memory {:.0} MB",
        (meter.requests() - before) / IDLE.as_secs_f64(),
        peak / 1000.0
    );
}
