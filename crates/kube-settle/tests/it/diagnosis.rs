//! Each cause that keeps a pod from becoming ready, on a real kubelet.

use serde_json::json;
use settle_testbed::{Cluster, Outcome, Running, manifests::*};

use crate::SETTLE;

fn snapshot(name: &str, outcome: &Outcome) {
    let filters = vec![
        (r"\b(app|j)(-[a-z0-9]{6,10})?-[a-z0-9]{5}\b", "$1-POD"),
        (r"replicaset/app-\w+", "replicaset/app-HASH"),
        (r"restarted \d+ times?", "restarted N times"),
    ];
    insta::with_settings!({filters => filters}, { insta::assert_snapshot!(name, outcome.error().split("before that").next().unwrap()) });
}

fn apply(name: &str, input: &str) -> Option<(Cluster, Running)> {
    let cluster = Cluster::with_kubelet(SETTLE, name)?;
    cluster.write("in.yaml", input);
    let apply = cluster.start("apply -f in.yaml");
    Some((cluster, apply))
}

/// The cause is shown while waiting, and then by a look that ends with it.
fn stays_pending(name: &str, input: &str, cause: &str) {
    let Some((cluster, mut apply)) = apply(name, input) else { return };
    apply.until_it_says(cause);
    let look = || {
        Some(cluster.settle("status -f in.yaml"))
            .filter(|look| look.error().contains(cause) && look.error().contains("0 of 1"))
    };
    snapshot(name, &settle_testbed::eventually("a look finds it too", look).exits(3));
    cluster.kubectl("delete deployments --all --wait=false");
}

fn fails_early(name: &str, input: &str) {
    let Some((_cluster, apply)) = apply(name, input) else { return };
    snapshot(name, &apply.finish().exits(1));
}

fn app(container: &str, pod: &str) -> String {
    workload("Deployment", "app", "", container, pod)
}

#[test]
fn an_image_that_cannot_be_pulled() {
    let input = app("", "").replace(IMAGE, "image: '127.0.0.1:1/app:1'");
    stays_pending("pull", &input, "Connection refused");
}

#[test]
fn an_image_that_can_never_be_pulled() {
    fails_early("invalid-image", &app("", "").replace("tools:1", "NO SUCH"));
    fails_early("absent-image", &app("", "").replace("tools:1", "other:1"));
}

#[test]
fn a_command_that_is_not_in_the_image() {
    fails_early("command", &app("command: [nonesuch]", ""));
}

#[test]
fn a_crash_with_its_last_words() {
    let crash = "command: [sh, -c, 'echo starting; echo \"fatal: DATABASE_URL is not set\"; exit 3'], readinessProbe: {exec: {command: ['false']}}";
    let cause = "times\n      | starting\n      | fatal: DATABASE_URL is not set";
    let Some((cluster, mut apply)) = apply("crash", &app(crash, "")) else { return };
    apply.until_it_says("| fatal: DATABASE_URL is not set");
    let look = || {
        Some(cluster.settle("wait -f in.yaml --timeout 1s"))
            .filter(|look| look.error().replace("time\n", "times\n").contains(cause))
    };
    let mut outcome = settle_testbed::eventually("it has restarted", look).exits(3);
    outcome.stderr = outcome.stderr.replace(" --previous", "");
    snapshot("crash", &outcome);
    cluster.kubectl("delete deployments --all --wait=false");
}

#[test]
fn a_failed_job_with_its_log_and_what_it_holds_back() {
    let later = config_map("later, annotations: {argocd.argoproj.io/sync-wave: '1'}", "");
    fails_early(
        "failed-job",
        &(job("j", "backoffLimit: 0", "command: [sh, -c, 'echo no such table; exit 2']", "") + &later),
    );
}

#[test]
fn a_pod_that_fits_nowhere() {
    stays_pending("unschedulable", &app("resources: {requests: {cpu: 999}}", ""), "Insufficient cpu");
}

#[test]
fn missing_config() {
    stays_pending(
        "missing-env",
        &app("envFrom: [{secretRef: {name: login}}]", ""),
        r#"secret "login" not found"#,
    );
    let mount = "volumeMounts: [{name: v, mountPath: /v}]";
    stays_pending(
        "missing-volume",
        &app(mount, "volumes: [{name: v, configMap: {name: site}}]"),
        r#"configmap "site" not found"#,
    );
}

#[test]
fn a_failing_probe() {
    let probe =
        "readinessProbe: {periodSeconds: 1, exec: {command: [sh, -c, 'echo the cache is cold; exit 1']}}";
    stays_pending("probe", &app(probe, ""), "the cache is cold");
}

#[test]
fn a_full_quota() {
    stays_pending(
        "quota",
        &(app("", "") + &object("v1", "ResourceQuota", "none", "spec: {hard: {pods: 0}}")),
        "exceeded quota",
    );
}

#[test]
fn an_admission_refusal_on_the_replica_set() {
    let namespace =
        object("v1", "Namespace", "refused, labels: {pod-security.kubernetes.io/enforce: baseline}", "");
    fails_early("refused", &(app("", "hostPID: true") + &namespace));
}

#[test]
fn an_unbound_claim() {
    let claim =
        "spec: {storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let input = app("", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")
        + &object("v1", "PersistentVolumeClaim", "data", claim);
    stays_pending("claim", &input, r#"not bound: storageclass.storage.k8s.io "fast" not found"#);
}

#[test]
fn a_node_that_is_not_ready() {
    let Some(cluster) = Cluster::with_own_kubelet(SETTLE) else { return };
    cluster.write("in.yaml", app("", "tolerations: [{operator: Exists}]"));
    cluster.lose_network_plugin();
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("its node node-1 is not ready");
    snapshot("node", &cluster.settle("status -f in.yaml").exits(3));
}

#[test]
fn a_custom_resource_is_followed_down_to_its_pods() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "owner") else { return };
    let column = "additionalPrinterColumns: [{name: Ready, type: string, jsonPath: .status.ready}]";
    cluster.write("in.yaml", widget("owner.test", "w", "") + &widget_crd("owner.test", "Namespaced", column));
    cluster.settle("apply -f in.yaml --no-wait").exits(0);
    let owner = json!([{"apiVersion": "owner.test/v1", "kind": "Widget", "name": "w", "uid": cluster.get("widgets.owner.test w")["metadata"]["uid"]}]);
    cluster.put(
        &app("envFrom: [{secretRef: {name: login}}]", "")
            .replace("name: app}", &format!("name: app, ownerReferences: {owner}}}")),
    );
    cluster.start("wait -f in.yaml").until_it_says(r#"secret "login" not found"#);
    snapshot("owner", &cluster.settle("status -f in.yaml").exits(3));
}

#[test]
fn a_pod_that_restarted_must_stay_ready_before_it_counts() {
    let script = "command: [sh, -c, 'test -f /v/second || { touch /v/second; exit 1; }; touch /up; sleep 9999'], \
                  volumeMounts: [{name: v, mountPath: /v}], readinessProbe: {periodSeconds: 1, exec: {command: [test, -f, /up]}}";
    let Some((cluster, apply)) = apply("restart", &app(script, "volumes: [{name: v, emptyDir: {}}]")) else {
        return;
    };
    apply.finish().exits(0).says("has restarted, and must stay ready for 10s");
    assert_eq!(cluster.get("pods")["items"][0]["status"]["containerStatuses"][0]["restartCount"], 1);
}

#[test]
fn a_fix_is_not_failed_for_the_pods_that_it_replaces() {
    let Some((cluster, apply)) = apply("fixed", &app("", "").replace("tools:1", "other:1")) else { return };
    apply.finish().exits(1);
    cluster.write(
        "in.yaml",
        app("readinessProbe: {initialDelaySeconds: 8, periodSeconds: 1, exec: {command: ['true']}}", ""),
    );
    cluster.settle("apply -f in.yaml").exits(0);
    assert_eq!(cluster.get("deployment app")["status"]["updatedReplicas"], 1);
}
