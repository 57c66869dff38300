//! The logs that a run shows as they come.

use settle_core::Json;
use settle_testbed::{Cluster, manifests::*};

use crate::SETTLE;

/// Returns a Job that reads the Secret `outside`, and runs `script`.
fn talker(name: &str, script: &str) -> String {
    let container = format!("command: [sh, -c, '{script}'], envFrom: [{{secretRef: {{name: outside}}}}]");
    job(name, "backoffLimit: 0", &container, "")
}

#[test]
fn a_job_is_heard_while_it_runs_and_no_secret_is() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "heard") else { return };
    cluster.put(&secret("outside", "TOKEN: outer-secret"));
    let script = "printf \"token is outer\"; sleep 1; echo \"-secret and inner-secret\"; echo ::error::fake; \
                  until [ -e /tmp/go ]; do sleep 0.1; done; printf \"last words\"";
    cluster.write("in.yaml", talker("migrate", script) + &secret("inside", "key: inner-secret"));
    let mut apply = cluster.start("apply -f in.yaml --name shop");
    apply.until_it_says("main | token is *** and ***");
    cluster.exec("job/migrate", "touch /tmp/go").exits(0);
    apply.finish().exits(0).says("main | last words").never_says("-secret").never_says("::error");
    cluster.settle("apply -f in.yaml --name shop").exits(0).never_says("main |");
}

#[test]
fn the_flag_widens_the_logs_or_turns_them_off() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "whose-logs") else { return };
    cluster.put(&secret("outside", ""));
    let logs = |round: u8, flags: &str| {
        let server = format!("command: [sh, -c, 'echo server {round}; sleep 999']");
        cluster.write(
            "in.yaml",
            talker("task", &format!("echo job {round}")) + &workload("Deployment", "web", "", &server, ""),
        );
        let events = cluster
            .settle(&format!("apply -f in.yaml --name shop -o json --min-uptime 2s {flags}"))
            .exits(0)
            .events();
        let logs = events.iter().filter(|event| event["event"] == "log");
        let mut texts: Vec<String> = logs.map(|event| event["text"].text().into()).collect();
        texts.sort();
        texts
    };
    assert_eq!(logs(1, ""), ["job 1\n"]);
    assert_eq!(logs(2, "--logs"), ["job 2\n", "server 2\n"]);
    assert_eq!(logs(3, "--logs none"), [""; 0]);
}

#[test]
fn a_log_that_cannot_be_masked_is_not_shown() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "unmaskable") else { return };
    cluster.put(&secret("outside", "TOKEN: outer-secret"));
    cluster.kubeconfig_with_role(
        "limited",
        "[{apiGroups: ['', batch], resources: [jobs, pods, pods/log], verbs: ['*']}]",
    );
    cluster.write("in.yaml", talker("task", "echo $TOKEN"));
    cluster
        .settle("apply -f in.yaml --kubeconfig limited")
        .exits(0)
        .says("could not be masked")
        .never_says("outer-secret");
}

#[test]
fn the_value_that_a_run_replaces_is_masked_in_the_saved_logs_of_old_pods() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "rotated") else { return };
    let server = "command: [sh, -c, 'echo pin is $PIN; sleep 999'], envFrom: [{secretRef: {name: login}}]";
    cluster.write(
        "in.yaml",
        secret("login", "PIN: old-secret") + &workload("Deployment", "web", "", server, ""),
    );
    cluster.settle("apply -f in.yaml --name shop --min-uptime 1s").exits(0);
    let stuck = workload("Deployment", "web", "progressDeadlineSeconds: 2", server, &gate("never"));
    cluster.write("in.yaml", secret("login", "PIN: new-secret") + &stuck);
    cluster.settle("apply -f in.yaml --name shop --diagnostics saved").exits(1);
    assert_eq!(cluster.shell("cat saved/logs/*rotated*"), "pin is ***\n");
}
