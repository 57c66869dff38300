//! Containers without a readiness probe, which Kubernetes calls ready the moment that they start.

use settle_testbed::{Cluster, manifests::*, rounds};

use crate::SETTLE;

fn running(name: &str, script: &str) -> String {
    workload("Deployment", name, "", &format!("command: [sh, -c, '{script}']"), "")
}

#[test]
fn a_container_that_exits_soon_after_its_start_never_passes() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "short-lived") else { return };
    for round in 0..rounds(1) {
        let runs = [0, 1, 2].map(|seconds| {
            let name = format!("exits-after-{seconds}-in-{round}");
            cluster.write(&format!("{name}.yaml"), running(&name, &format!("sleep {seconds}; exit 1")));
            cluster.start(&format!("apply -f {name}.yaml --timeout 20s"))
        });
        for run in runs {
            let outcome = run.finish();
            assert!(matches!(outcome.code, Some(1 | 3)), "round {round}\n{outcome}");
            outcome.says("exited with code 1");
        }
        cluster.kubectl("delete deployments --all");
    }
}

#[test]
fn uptime_holds_back_the_verdict_and_pruning_but_not_dependents() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "uptime") else { return };
    cluster.write("in.yaml", config_map("old", ""));
    cluster.settle("apply -f in.yaml --name app").exits(0);
    let later = config_map("later, annotations: {argocd.argoproj.io/sync-wave: '1'}", "");
    cluster.write("in.yaml", deployment("new", "") + &later);
    let mut apply = cluster.start("apply -f in.yaml --name app --prune --min-uptime 1h");
    apply.until_it_says("started without a readiness probe, and must stay up for 60m0s");
    apply.until_it_says("configmap/later");
    assert!(cluster.has("configmap later") && cluster.has("configmap old") && apply.is_running());
    drop(apply);

    // The same holds for a bare pod, and for a user who may not see the pods.
    cluster.kubeconfig_with_role(
        "blind",
        "[{apiGroups: [apps], resources: [deployments], verbs: [list, watch]}]",
    );
    for target in ["deploy/new", "pods", "deploy/new --kubeconfig blind"] {
        cluster.settle(&format!("status {target} --min-uptime 1h")).exits(3).says("must stay up");
        cluster.settle(&format!("status {target} --min-uptime 0")).exits(0);
    }
    cluster.settle("apply -f in.yaml --name app --prune").exits(0);
    assert!(!cluster.has("configmap old"));
    cluster.settle("status deploy/new").exits(0);
}

#[test]
fn a_probe_or_a_simulated_node_needs_no_uptime() {
    let simulated = Cluster::shared(SETTLE, "no-uptime");
    simulated.write("in.yaml", deployment("d", ""));
    simulated.settle("apply -f in.yaml --min-uptime 1h").exits(0);
    simulated
        .kubeconfig_with_role("tenant", "[{apiGroups: ['', apps], resources: ['*'], verbs: [list, watch]}]");
    simulated.settle("status deploy/d --min-uptime 1h --kubeconfig tenant").exits(0);

    let Some(cluster) = Cluster::with_kubelet(SETTLE, "probed") else { return };
    let probe = "readinessProbe: {periodSeconds: 1, exec: {command: ['true']}}";
    cluster.write("in.yaml", workload("Deployment", "d", "", probe, ""));
    cluster.settle("apply -f in.yaml --min-uptime 1h").exits(0).never_says("must stay up");
}

#[test]
fn a_status_that_its_pods_contradict_does_not_count() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.write("in.yaml", deployment("d", ""));
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.signal(Cluster::NAME, "controllers", "STOP");
    cluster.kubectl("delete pods --all --force");
    assert_eq!(cluster.get("deployment d")["status"]["availableReplicas"], 1);
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("0 of 1 pods ready");
    cluster.signal(Cluster::NAME, "controllers", "CONT");
    apply.finish().exits(0);
    assert_eq!(cluster.get("pods")["items"][0]["status"]["phase"], "Running");
}

#[test]
fn the_old_containers_do_not_speak_for_a_changed_pod_or_replica_set() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "old-containers") else { return };
    let pod =
        object("v1", "Pod", "p", &format!("spec: {}", pod_spec("", ""))).replace("Seconds: 1", "Seconds: 3");
    let set = workload("ReplicaSet", "r", "", "", "");
    cluster.write("in.yaml", pod.clone() + &set);
    cluster.settle("apply -f in.yaml --min-uptime 0").exits(0);

    cluster.write("in.yaml", set.replace("tools:1", "tools:missing"));
    cluster.settle("apply -f in.yaml --min-uptime 0 --strict").exits(1).says("keep the old template");
    cluster.write("in.yaml", pod.replace("tools:1", "tools:missing"));
    let outcome = cluster.settle("apply -f in.yaml --min-uptime 0 --timeout 20s");
    assert!(matches!(outcome.code, Some(1 | 3)), "{outcome}");
    outcome.says("still runs its old image");
}
