//! A thousand objects, by each tool in turn.

use std::path::Path;

use serde_json::{Value, json};
use settle_testbed::tools;

use crate::{
    SETTLE,
    meter::{Cost, Meter, median},
};

/// Returns equal numbers of objects of five kinds. They are also written to `chart/templates/all.yaml`, in YAML's block
/// style.
pub(crate) fn objects(meter: &Meter, count: usize) -> Vec<Value> {
    let five = |index: usize| {
        let (metadata, labels) = (json!({"name": format!("o{index}")}), json!({"app": format!("o{index}")}));
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "example.test/app:1"}]}});
        [
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "value"}}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": "dmFsdWU="}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata, "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}}),
        ]
    };
    let objects: Vec<Value> = (0..count / 5).flat_map(five).collect();
    meter.write("chart/Chart.yaml", "apiVersion: v2\nname: bench\nversion: 1.0.0\n");
    meter.write(
        "chart/templates/all.yaml",
        objects
            .iter()
            .map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap()))
            .collect::<String>(),
    );
    objects
}

pub(crate) fn beside_peers() {
    let meter = Meter::new("{}");
    let (objects, input) = (objects(&meter, 1000), "-f chart/templates/all.yaml");
    let (kubectl, helm) =
        (tools::install(&tools::CLIENT).join("kubectl"), tools::install(&tools::HELM).join("helm"));
    let contenders: [(&str, &Path, String); 5] = [
        ("floor", "curl".as_ref(), String::new()),
        ("kubectl", &kubectl, format!("apply --server-side --prune --applyset bench {input}")),
        ("helm", &helm, "upgrade --install bench chart".into()),
        ("settle --no-wait", SETTLE.as_ref(), format!("apply --name bench --prune --no-wait {input}")),
        ("settle", SETTLE.as_ref(), format!("apply --name bench --prune {input}")),
    ];
    let mut costs = contenders.each_ref().map(|_| [Vec::new(), Vec::new()]);
    for round in 0..3 {
        for (index, (name, program, arguments)) in contenders.iter().enumerate() {
            let namespace = format!("n{round}-{index}");
            meter.kubectl(&format!("create namespace {namespace}"));
            let arguments = if *name == "floor" {
                meter.curl_applying(&objects, &namespace).into()
            } else {
                format!("{arguments} -n {namespace}")
            };
            costs[index].iter_mut().for_each(|runs| runs.push(meter.measure(program, &arguments)));
        }
    }
    let medians = costs.map(|runs| runs.map(|runs| Cost::median(&runs)));
    for ((name, ..), [first, again]) in contenders.iter().zip(medians) {
        let [floor, [theirs, theirs_again], ..] = medians;
        println!(
            "{name:17} first {first}, {:.2} of kubectl's time, {:.2} of the floor's, {:.2} of kubectl's memory",
            first.seconds / theirs.seconds,
            first.seconds / floor[0].seconds,
            first.megabytes / theirs.megabytes
        );
        println!("{:17} again {again}, {:.2} of kubectl's time", "", again.seconds / theirs_again.seconds);
    }
}

/// Compares a first apply that records a set, with its inventory and its history, with one that records nothing.
pub(crate) fn cost_of_recording() {
    let meter = Meter::new("{}");
    objects(&meter, 1000);
    for wait in ["--no-wait", ""] {
        let mut costs = [Vec::new(), Vec::new()];
        for round in 0..11 {
            // The cluster slows down as it fills, so the two take turns to go first.
            for index in [round % 2, 1 - round % 2] {
                let namespace = format!("n{round}-{index}{wait}");
                meter.kubectl(&format!("create namespace {namespace}"));
                let set = ["", "--name bench --prune"][index];
                let arguments = format!("apply -f chart/templates/all.yaml -n {namespace} {set} {wait}");
                costs[index].push(meter.measure(SETTLE.as_ref(), &arguments));
            }
        }
        let ratio = median(costs[0].iter().zip(&costs[1]).map(|(plain, set)| set.seconds / plain.seconds));
        let [plain, set] = costs.map(|runs| Cost::median(&runs));
        println!("{wait:9} without a set {plain}; with one {set}; median ratio {ratio:.3}");
    }
}
