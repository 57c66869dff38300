//! Changing a local cluster, and its phase meanwhile.

use serde_json::json;
use settle_testbed::{Cluster, manifests::*, tools};

use crate::SETTLE;

fn old_cluster() -> Cluster {
    tools::install(&tools::OLD_SERVER);
    let cluster = Cluster::fresh(
        SETTLE,
        "{version: 1.33.4, ready: {stableFor: 0}, pools: [{name: a, labels: {tier: old, gone: soon}}]}",
    );
    cluster.write("app.yaml", config_map("c", "a: b") + &deployment("d", ""));
    cluster.settle("apply -f app.yaml").exits(0);
    assert_eq!(cluster.settle("up -f test.yaml -o json").exits(0).phases().last().unwrap(), "Ready");
    cluster.cluster_file("test", "{version: 1.34.3, ready: {stableFor: 0}, pools: [{name: a, count: 2, labels: {tier: new}}, {name: b, taints: [{key: k, effect: NoSchedule}]}]}");
    cluster
}

#[track_caller]
fn assert_upgraded(cluster: &Cluster, objects: &str) {
    assert!(cluster.kubectl("get --raw /version").contains("v1.34.3"));
    let columns = "custom-columns=N:.metadata.name,V:.status.nodeInfo.kubeletVersion,T:.metadata.labels.tier,G:.metadata.labels.gone,K:.spec.taints[*].key";
    let nodes = cluster.kubectl(&format!("get nodes --no-headers -o {columns}"));
    assert_eq!(
        nodes.split_whitespace().collect::<Vec<_>>().join(" "),
        "a-1 v1.34.3 new <none> <none> a-2 v1.34.3 new <none> <none> b-1 v1.34.3 <none> <none> k"
    );
    assert_eq!(uids(cluster), objects);
}

fn uids(cluster: &Cluster) -> String {
    cluster.kubectl("get cm,deploy,pods -o jsonpath={.items[*].metadata.uid}")
}

#[test]
fn one_edit_of_everything_is_updating_exactly_once() {
    let cluster = old_cluster();
    let objects = uids(&cluster);
    let changes = [
        "upgrade the control plane from 1.33.4 to 1.34.3",
        "update pool a: count from 1 to 2, labels",
        "add pool b",
        "upgrade pool a from 1.33.4 to 1.34.3",
    ];
    cluster.settle("plan -f test.yaml --exit-code").exits(4).says(&changes.join("\n"));
    let status = cluster.settle("status -f test.yaml -o json").exits(3);
    assert_eq!(
        (status.phases(), &status.events()[0]["changes"]),
        (vec!["Updating".to_owned()], &json!(changes))
    );

    assert_eq!(cluster.settle("up -f test.yaml -o json").exits(0).phases(), ["Updating", "Ready"]);
    assert_upgraded(&cluster, &objects);
    cluster
        .settle("status -f test.yaml")
        .exits(0)
        .says("Ready at generation 2 (Ready=True, Reconciling=False, Stalled=False)");
    assert_eq!(cluster.settle("up -f test.yaml -o json").exits(0).phases(), ["Ready"]);

    cluster.cluster_file("test", "{version: 1.33.4}");
    cluster.settle("up -f test.yaml --yes").exits(2).says("cannot be downgraded");
    assert_upgraded(&cluster, &objects);
}

#[test]
fn an_upgrade_that_is_killed_resumes() {
    let cluster = old_cluster();
    let objects = uids(&cluster);
    let mut up = cluster.start("up -f test.yaml");
    up.until_it_says("starting kube-apiserver");
    up.signal("STOP");
    cluster
        .settle("status -f test.yaml")
        .exits(3)
        .says("phase      Updating")
        .says("in flight  upgrade the control plane");
    drop(up);
    assert!(!cluster.settle("status -f test.yaml -o json").exits(3).phases().contains(&"Ready".into()));
    assert_eq!(cluster.settle("up -f test.yaml -o json").exits(0).phases(), ["Updating", "Ready"]);
    assert_upgraded(&cluster, &objects);
}

#[test]
fn a_pool_goes_only_when_confirmed_and_its_budgets_allow() {
    let cluster = Cluster::fresh(SETTLE, "{pools: [{name: old}]}");
    let budget = object(
        "policy/v1",
        "PodDisruptionBudget",
        "d",
        "spec: {minAvailable: 1, selector: {matchLabels: {app: d}}}",
    );
    cluster.write("app.yaml", deployment("d", "") + &budget);
    cluster.settle("apply -f app.yaml").exits(0);
    cluster.cluster_file("test", "{pools: [{name: new}], ready: {stableFor: 0}}");
    cluster.settle("up -f test.yaml").exits(2).says("this would remove pool old");
    assert!(!cluster.has("node new-1"));

    let mut up = cluster.start("up -f test.yaml --yes");
    up.until_it_says("disruption budget");
    assert!(cluster.has("node new-1") && cluster.get("node old-1")["spec"]["unschedulable"] == true);
    cluster.settle("status -f test.yaml").exits(3).says("in flight  remove pool old");
    cluster.kubectl("scale deployment d --replicas 2");
    up.finish().exits(0);
    assert!(!cluster.has("node old-1"));

    // A pool shrinks without a question, unless that would end a pod for good.
    let shrink_with = |pod: &str| {
        cluster.cluster_file("test", "{pools: [{name: new, count: 2}], ready: {stableFor: 0}}");
        cluster.settle("up -f test.yaml").exits(0);
        cluster.put(pod);
        cluster.cluster_file("test", "{pools: [{name: new}], ready: {stableFor: 0}}");
    };
    let pod = |name: &str, node: &str| {
        object("v1", "Pod", name, &format!("spec: {}", pod_spec("", &format!("nodeName: {node}"))))
    };
    shrink_with(&pod("elsewhere", "new-1"));
    cluster.settle("up -f test.yaml").exits(0);
    shrink_with(&pod("lone", "new-2"));
    cluster.settle("up -f test.yaml").exits(2).says("this would evict pod/lone in default, which nothing");
    assert!(cluster.has("pod lone") && cluster.get("node new-2")["spec"]["unschedulable"].is_null());
    cluster.settle("up -f test.yaml --yes").exits(0);
    assert!(cluster.has("pod elsewhere") && !cluster.has("pod/lone node/new-2"));
}

#[test]
fn a_dead_process_or_an_addon_yet_to_be_pruned_is_not_ready() {
    let inline = |names: &[&str]| {
        let objects: Vec<String> =
            names.iter().map(|name| config_map(name, "").replace("---", "").replace('\n', "")).collect();
        format!("{{ready: {{stableFor: 0}}, addons: [{{name: a, inline: [{}]}}]}}", objects.join(","))
    };
    let cluster = Cluster::fresh(SETTLE, &inline(&["one", "two"]));
    cluster.settle("up -f test.yaml").exits(0);
    cluster.kill("scheduler");
    cluster
        .settle("status -f test.yaml")
        .exits(3)
        .says("Degraded")
        .says("start kube-scheduler")
        .says("run `settle up`");
    cluster.settle("up -f test.yaml").exits(0);
    cluster.cluster_file("test", &inline(&["one"]));
    cluster
        .settle("status -f test.yaml")
        .exits(3)
        .says("Updating")
        .says("configmap/two in default: has left the file");
}
