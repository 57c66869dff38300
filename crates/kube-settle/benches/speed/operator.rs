//! The operator with many Cluster resources, and with many events.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::json;
use settle_core::kinds;
use settle_kube::Resource;
use settle_testbed::{Operator, eventually, manifests::*};

use crate::{
    admin::IN_FLIGHT,
    meter::{Meter, cpu_of},
};

pub(crate) fn many_clusters() {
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
    until_ready(&operator, CLUSTERS);
    println!("{CLUSTERS} resources are Ready after {:.1} s", started.elapsed().as_secs_f64());
    std::thread::sleep(Duration::from_secs(10));
    let before = meter.requests("service-accounts");
    std::thread::sleep(IDLE);
    println!(
        "idle: {:.1} requests a second; peak memory {:.0} MB",
        (meter.requests("service-accounts") - before) / IDLE.as_secs_f64(),
        megabytes(&operator, "VmHWM:")
    );
}

/// Creates and deletes 50,000 pods, each with a name and a label of its own, that the selector of a managed Deployment matches.
/// The operator watches those, although they are no part of the Deployment.
pub(crate) fn pod_events() {
    const PODS_PER_STEP: usize = 5000;
    let meter = Meter::new("{}");
    let operator = Operator::start(&mut Operator::install(&meter, ""));
    meter.put(&(Operator::tenant("default") + &Operator::resource("c", &deployment("web", ""), "")));
    until_ready(&operator, 1);

    let (client, pods) = (&meter.admin.client, Resource::v1(kinds::POD));
    let come_and_go = async |index: usize| {
        let name = format!("p{index}");
        let metadata = json!({"name": name, "namespace": "default", "labels": {"app": "web", "name": name}});
        let spec =
            json!({"schedulerName": "none", "containers": [{"name": "main", "image": "example.test/app:1"}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        let created = client.create(&pods, &pod).await.unwrap().object;
        client.delete(&pods, &created, None).await.unwrap();
    };
    for step in 0..10 {
        let indices = stream::iter(step * PODS_PER_STEP..(step + 1) * PODS_PER_STEP);
        meter.admin.runtime.block_on(indices.for_each_concurrent(IN_FLIGHT, come_and_go));
        println!(
            "after {} pods have come and gone, the operator has {:.1} MB and has used {:.1} s of CPU",
            (step + 1) * PODS_PER_STEP,
            megabytes(&operator, "VmRSS:"),
            cpu_of(operator.process.id().into())
        );
    }
    until_ready(&operator, 1);
}

fn until_ready(operator: &Operator, clusters: usize) {
    let line = format!("settle_clusters{{phase=\"Ready\"}} {clusters}");
    eventually("all are ready", || operator.get("/metrics").contains(&line).then_some(()));
}

/// Returns a field of the operator's `/proc/PID/status`.
fn megabytes(operator: &Operator, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", operator.process.id())).unwrap();
    let kilobytes = status.split(field).nth(1).unwrap().split_whitespace().next().unwrap();
    kilobytes.parse::<f64>().unwrap() / 1000.0
}
