//! Webhooks on loopback, which a test can keep from serving for as long as it likes.

use serde_json::json;
use settle_testbed::{Cluster, Sandbox, eventually, manifests::*, webhook::Webhook};

use crate::SETTLE;

const PROBE_WEBHOOKS: &str = "mutatingwebhookconfigurations -l kubesettle.dev/probe-run";
const OPEN: &str = "failurePolicy: Ignore";

fn is_seen(cluster: &Cluster, object: &str) -> bool {
    cluster.get(object)["metadata"]["annotations"]["seen-by-hook"] == "yes"
}

#[test]
fn a_fail_open_webhook_holds_back_what_it_intercepts_and_nothing_else() {
    let (cluster, hook) = (Cluster::fresh(SETTLE, "{}"), Webhook::down());
    let input = [
        config_map("held", ""),
        config_map("excused, annotations: {kubesettle.dev/skip-webhook: hook}", ""),
        secret("free", ""),
        webhook("Mutating", "hook", "default", &hook.client_config("hook"), "configmaps", OPEN),
    ];
    cluster.write("in.yaml", input.concat());
    let mut apply = cluster.start("apply -f in.yaml --no-wait");
    apply.until_it_says("connection refused");
    eventually("the rest is applied", || {
        (cluster.has("secret free") && cluster.has("configmap excused")).then_some(())
    });
    assert!(!cluster.has("configmap held"));
    hook.listen();
    apply.finish().exits(0).says("proved to serve");
    assert!(is_seen(&cluster, "configmap held") && !cluster.has(PROBE_WEBHOOKS));

    cluster
        .settle("apply -f in.yaml -v")
        .exits(0)
        .says("no writes")
        .says("was not proved to serve")
        .never_says("PATCH");
}

#[test]
fn a_twin_that_a_kill_leaves_is_harmless_and_the_next_run_removes_it() {
    let (cluster, hook) = (Cluster::fresh(SETTLE, "{}"), Webhook::down());
    cluster
        .write("in.yaml", webhook("Mutating", "hook", "default", &hook.client_config("hook"), "'*'", OPEN));
    let mut interrupted = cluster.start("apply -f in.yaml");
    interrupted.until_it_says("connection refused");
    interrupted.signal("INT");
    interrupted.finish().exits(130);
    assert!(!cluster.has(PROBE_WEBHOOKS));

    cluster.kubectl("delete -f in.yaml");
    cluster.start("apply -f in.yaml").until_it_says("connection refused");
    assert!(cluster.has(PROBE_WEBHOOKS));
    cluster.put(
        &(config_map("c", "")
            + &object(
                "v1",
                "Pod",
                "settle-probe, labels: {kubesettle.dev/probe: trial}",
                &format!("spec: {}", pod_spec("", "")),
            )),
    );
    cluster.write("other.yaml", object("v1", "Namespace", "other", ""));
    cluster.settle("apply -f other.yaml").exits(0);
    assert!(!cluster.has(PROBE_WEBHOOKS));
}

#[test]
fn other_peoples_webhooks_are_waited_for_only_if_they_fail_closed() {
    let (cluster, hook) = (Cluster::fresh(SETTLE, "{}"), Webhook::down());
    cluster.put(&webhook(
        "Mutating",
        "open",
        "default",
        &hook.client_config("open"),
        "pods, configmaps",
        OPEN,
    ));
    cluster.write("in.yaml", config_map("c", "") + &deployment("first", ""));
    cluster
        .settle("apply -f in.yaml")
        .exits(0)
        .says("warning: the webhook open.webhook.test")
        .says("carrying on without it");

    cluster.put(&webhook("Mutating", "closed", "default", &hook.client_config("hook"), "pods", ""));
    cluster.write("in.yaml", deployment("second", ""));
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("waits for the webhook closed.webhook.test");
    assert!(!cluster.has("deployment second"));
    cluster.settle("status mutatingwebhookconfiguration/closed").exits(3).says("connection refused");
    hook.listen();
    apply.finish().exits(0);
    assert_eq!(
        cluster.get("pods -l app=second")["items"][0]["metadata"]["annotations"]["seen-by-hook"],
        "yes"
    );
}

#[test]
fn a_denial_is_final_and_a_skipped_webhook_holds_nothing() {
    let (cluster, hook) = (Cluster::shared(SETTLE, "denial"), Webhook::down());
    let configuration = |rest: &str| {
        webhook("Validating", "denial", "denial", &hook.client_config("validate"), "configmaps", rest)
    };
    cluster.write("in.yaml", config_map("fix", "") + &configuration(OPEN));
    cluster.settle("apply -f in.yaml --strict --skip-webhook denial").exits(0).says("is skipped");
    assert!(cluster.has("configmap fix"));

    hook.listen();
    cluster.write("in.yaml", config_map("denied", "") + &configuration("failurePolicy: Fail"));
    cluster.settle("apply -f in.yaml").exits(1).says("not under that name");
    cluster.kubectl("delete validatingwebhookconfiguration denial");
}

#[test]
fn rules_that_a_backend_fills_in_are_waited_for() {
    let (cluster, hook) = (Cluster::fresh(SETTLE, "{}"), Webhook::down());
    hook.listen();
    cluster.write(
        "in.yaml",
        config_map("c", "") + &webhook("Mutating", "hook", "default", &hook.client_config("hook"), "", OPEN),
    );
    let apply = cluster.start("apply -f in.yaml");
    eventually("it is registered", || cluster.has("mutatingwebhookconfiguration hook").then_some(()));
    let rules = json!([{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}]);
    cluster.kubectl(&format!(
        "patch mutatingwebhookconfiguration hook -p {}",
        json!({"webhooks": [{"name": "hook.webhook.test", "rules": rules}]})
    ));
    apply.finish().exits(0);
    assert!(is_seen(&cluster, "configmap c"));
}

#[test]
fn simulated_nodes_refuse_a_webhook_in_a_pod_unless_it_is_a_rehearsal() {
    let cluster = Cluster::shared(SETTLE, "rehearsal");
    let configuration = webhook(
        "Mutating",
        "rehearsal",
        "rehearsal",
        "{service: {namespace: rehearsal, name: hook}}",
        "pods",
        "",
    );
    cluster.write("in.yaml", configuration + &deployment("app", "") + &widget("operated.test", "w", ""));
    cluster.settle("apply -f in.yaml").exits(1).says("simulated nodes run no containers").says("--rehearse");
    assert!(!cluster.has("deployment app"));
    let events = cluster.settle("apply -f in.yaml --rehearse -o json").exits(0).events();
    assert_eq!(events.iter().filter(|event| event["verdict"] == "unverified").count(), 2);
    assert!(cluster.has("deployment app") && !cluster.has("mutatingwebhookconfiguration rehearsal"));

    let real = Cluster::fresh(SETTLE, "{pools: []}");
    real.write("in.yaml", config_map("c", ""));
    real.settle("apply -f in.yaml --rehearse").exits(2).says("only for simulated nodes");
}

#[test]
fn a_plan_shows_each_wait_and_warns_of_dangerous_configurations() {
    let sandbox = Sandbox::new(SETTLE);
    let configuration =
        webhook("Mutating", "hook", "default", "{service: {namespace: default, name: hook}}", "pods", "")
            .replace(
                "matchLabels: {kubernetes.io/metadata.name: default}",
                "matchExpressions: [{key: name, operator: NotIn, values: [kube-system]}]",
            );
    let service = object("v1", "Service", "hook", "spec: {selector: {app: hook}}");
    sandbox
        .write("in.yaml", [deployment("app", ""), configuration, deployment("hook", ""), service].concat());
    insta::assert_snapshot!(sandbox.settle("plan --offline -f in.yaml").exits(0));
}
