//! Webhook configurations on AKS, which adds exclusions to their namespace selectors. The test makes its edits.

use serde_json::{Value, json};
use settle_testbed::{Cluster, manifests::*, webhook::Webhook};

use crate::SETTLE;

const CONFIGURATION: &str = "validatingwebhookconfiguration enforced";
const APPLY: &str = "apply -f in.yaml --name enforced";

fn expression(key: &str, operator: &str, value: &str) -> Value {
    json!({"key": key, "operator": operator, "values": [value]})
}

fn exclusions() -> [Value; 2] {
    [
        expression("control-plane", "NotIn", "true"),
        expression("kubernetes.azure.com/managedby", "NotIn", "aks"),
    ]
}

fn configuration(hook: &Webhook, expressions: &[Value], timeout: u8) -> String {
    let client = hook.client_config("validate");
    webhook("Validating", "enforced", "default", &client, "configmaps", &format!("timeoutSeconds: {timeout}"))
        .replace(
            "{matchLabels: {kubernetes.io/metadata.name: default}}",
            &json!({"matchExpressions": expressions}).to_string(),
        )
}

/// Gives the selector these expressions and AKS's exclusions, as AKS's field manager.
fn enforce(cluster: &Cluster, expressions: &[Value]) {
    let path = "/webhooks/0/namespaceSelector/matchExpressions";
    let patch = json!([{"op": "add", "path": path, "value": ([expressions, &exclusions()].concat())}]);
    cluster.write("patch.json", patch.to_string());
    cluster.kubectl(&format!(
        "patch {CONFIGURATION} --type json --patch-file patch.json --field-manager admissionsenforcer"
    ));
}

#[test]
fn its_exclusions_are_no_drift_but_a_change_to_our_own_expressions_is() {
    let (cluster, hook) = (Cluster::fresh(SETTLE, "{}"), Webhook::down());
    hook.listen();
    cluster.kubectl("label namespace default team=a tier=web");
    let expressions =
        || cluster.get(CONFIGURATION)["webhooks"][0]["namespaceSelector"]["matchExpressions"].take();
    let ours = [expression("team", "In", "a"), expression("tier", "In", "web")];
    let extended = json!([&ours[..], &exclusions()].concat());

    // AKS makes its edit while the run waits for something else.
    let gated = deployment("enforced", &gate("enforced"));
    cluster.write("in.yaml", configuration(&hook, &ours, 5) + &gated);
    let mut run = cluster.start(APPLY);
    run.until_it_says("0 of 1 pods ready");
    run.until_it_says("proved to serve");
    enforce(&cluster, &ours);
    cluster.open_gate("enforced");
    run.finish().exits(0).never_says("during the run");

    let before = cluster.get(CONFIGURATION);
    cluster.settle(APPLY).exits(0).says("no writes");
    cluster.settle("plan -f in.yaml --name enforced --exit-code").exits(0);
    assert_eq!((cluster.get(CONFIGURATION), expressions()), (before, extended.clone()));

    cluster.write("in.yaml", configuration(&hook, &ours, 7) + &gated);
    cluster.settle(APPLY).exits(0);
    let changed = cluster.get(CONFIGURATION);
    assert_eq!((&changed["webhooks"][0]["timeoutSeconds"], expressions()), (&json!(7), extended));
    assert!(!changed.to_string().contains("admissions.enforcer/disabled"));

    // One of ours is missing, and then one has left the manifest.
    enforce(&cluster, &ours[..1]);
    cluster.settle(APPLY).exits(0);
    assert_eq!(expressions(), json!(ours));
    enforce(&cluster, &ours);
    cluster.write("in.yaml", configuration(&hook, &ours[..1], 7) + &gated);
    cluster.settle(APPLY).exits(0);
    assert_eq!(expressions(), json!(ours[..1]));
}
