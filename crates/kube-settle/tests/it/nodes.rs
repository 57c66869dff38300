//! Which nodes count, and what a dead one holds back.

use std::time::Duration;

use serde_json::json;
use settle_testbed::{Cluster, eventually, manifests::*};

use crate::SETTLE;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_node_counts_only_with_a_live_lease_and_when_it_takes_pods() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let holds = |why: &str| cluster.settle("status --nodes 2").exits(3).says(&format!("node/second: {why}"));
    cluster.set_node("second", true);
    cluster.settle("wait --nodes 2 --stable-for 0").exits(0);

    cluster.kubectl("cordon second");
    holds("is cordoned");
    cluster.settle("status").exits(0).says("not waiting for node/second: is cordoned");
    cluster.kubectl("uncordon second");
    cluster.kubectl("taint node second dedicated=db:NoSchedule");
    cluster.settle("wait --nodes 2 --stable-for 0").exits(0);
    cluster.kubectl("taint node second node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule");
    holds("takes no pods while it has the taint node.cloudprovider.kubernetes.io/uninitialized");
    cluster.kubectl("taint node second node.cloudprovider.kubernetes.io/uninitialized-");

    cluster.kubectl("delete lease second -n kube-node-lease");
    holds("has no lease");
    cluster.renew_node_lease("second", HOUR, 40);
    holds("its lease has expired");
    cluster.settle("status node/second").exits(3).says("its lease has expired");

    let postdate = |time: &str| {
        cluster.kubectl(&format!(
            r#"patch lease second -n kube-node-lease -p {{"spec":{{"renewTime":"{time}"}}}}"#
        ));
    };
    postdate("2999-01-01T00:00:00.000000Z");
    let mut wait = cluster.start("wait node/second");
    wait.until_it_says("its clock is ahead");
    postdate("2999-01-01T00:00:10.000000Z");
    wait.finish().exits(0);
    cluster.renew_node_lease("second", HOUR, 40);

    // A kubelet whose clock is an hour slow is alive, once it is seen to renew. Then it falls silent.
    let mut wait = cluster.start("wait --nodes 2 --stable-for 1h");
    wait.until_it_says("nodes 1/2");
    cluster.renew_node_lease("second", HOUR, 2);
    wait.until_it_says("nodes 2/2");
    wait.until_it_has_said(2, "nodes 1/2");
}

#[test]
fn a_dead_node_holds_back_only_what_needs_it() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.put(&object("v1", "Node", "dead", ""));
    let lost =
        json!({"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."});
    cluster.set_status("node dead", &json!({"allocatable": {"pods": "10"}, "conditions": [lost]}));
    let agent = workload("DaemonSet", "agent", "", "", "tolerations: [{operator: Exists}]");
    cluster.put(&agent.replace("name: agent}", "name: agent, namespace: kube-system}"));
    eventually("one of the agent's two pods runs", || {
        let status = &cluster.get("daemonset agent -n kube-system")["status"];
        (status["numberAvailable"] == 1 && status["desiredNumberScheduled"] == 2).then_some(())
    });

    cluster.settle("status").exits(3).says("node/dead: Kubelet stopped");
    cluster.settle("status --nodes 1 --waive node/dead").exits(0);
    cluster.write("app.yaml", config_map("app", ""));
    cluster.addons("unrelated", "{name: app, manifests: [app.yaml]}");
    cluster
        .settle("up -f unrelated.yaml")
        .exits(0)
        .says("not waiting for node/dead")
        .says("since node/dead is down");

    // A DaemonSet that was asked for needs every node, unless the node is waived.
    cluster.write("agent.yaml", &agent);
    let mut apply = cluster.start("apply -f agent.yaml");
    apply.until_it_says("1 of 2 pods ready");
    cluster.settle("wait ds/agent --strict --waive no/dead").exits(0).says("without those on node/dead");
    cluster.settle("wait pods -l app=agent --waive node/dead").exits(0).says("its node is waived");
    assert!(apply.is_running());
    drop(apply);

    // The waiver does not cover a pod on another node that has yet to be updated.
    cluster.write("agent.yaml", agent.replace("name: main,", "name: renamed,"));
    cluster.settle("apply -f agent.yaml --no-wait").exits(0);
    eventually("the controller has seen the change", || {
        (cluster.get("daemonset agent")["status"]["observedGeneration"] == 2).then_some(())
    });
    cluster.settle("status ds/agent --waive node/dead").exits(3);
}

#[test]
fn a_job_in_kube_system_holds_the_cluster_unless_it_is_routine() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let in_kube_system =
        |name: &str, spec: &str| job(&format!("{name}, namespace: kube-system"), spec, "", &gate(name));
    cluster.put(
        &(in_kube_system("suspended", "suspend: true")
            + &in_kube_system("expired", "activeDeadlineSeconds: 1")),
    );
    let template = format!(
        "{{spec: {{template: {{spec: {}}}}}}}",
        pod_spec("", "restartPolicy: Never, nodeSelector: {a: b}")
    );
    let schedule = format!("spec: {{schedule: '0 0 1 1 *', suspend: true, jobTemplate: {template}}}");
    cluster.put(&object("batch/v1", "CronJob", "routine, namespace: kube-system", &schedule));
    cluster.kubectl("create job routine --from cronjob/routine -n kube-system");
    cluster.kubectl("wait job/expired -n kube-system --for condition=Failed --timeout 2m");
    cluster.settle("wait --stable-for 0").exits(0);

    cluster.put(&in_kube_system("install", ""));
    cluster.settle("status").exits(3).says("job/install in kube-system: 0 of 1 pods completed");
    let mut wait = cluster.start("wait --stable-for 0");
    wait.until_it_says("kube-system workloads 0/1");
    cluster.kubectl("label node node-1 gate-install=open");
    wait.finish().exits(0);
    assert_eq!(cluster.get("job install -n kube-system")["status"]["succeeded"], 1);
}

#[test]
fn a_status_from_before_the_api_server_started_needs_a_word_from_the_kubelet() {
    let Some(cluster) = Cluster::with_own_kubelet(SETTLE) else { return };
    cluster.write("in.yaml", deployment("d", ""));
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.signal_kubelet("STOP");
    cluster.kill("apiServer");
    cluster.revive();
    assert_eq!(cluster.get("deployment d")["status"]["availableReplicas"], 1);

    cluster
        .settle("status --nodes 1")
        .exits(3)
        .says("has not confirmed its status since the API server started");
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("is on node/node-1, which has not confirmed its status");
    cluster.signal_kubelet("CONT");
    apply.finish().exits(0);
    cluster.settle("status deploy/d --nodes 1").exits(0);
}
