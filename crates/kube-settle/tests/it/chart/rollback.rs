//! Rollbacks and saved plans of charts, with Helm's records as the oracle.

use serde_json::Value;
use settle_core::Json;
use settle_testbed::manifests::*;

use super::Chart;
use crate::history::failing_job;

/// Returns a chart whose hooks each leave a ConfigMap with the version that they ran for.
fn chart(namespace: &str) -> Chart {
    let hook = |event: &str| {
        config_map(
            &format!("{event}, annotations: {{helm.sh/hook: {event}}}"),
            "version: '{{ .Values.version }}'",
        )
    };
    let template = ["pre-upgrade", "pre-rollback", "post-rollback"].map(hook).concat()
        + &config_map("only-in-{{ .Values.version }}", "")
        + &config_map("settings", "version: '{{ .Values.version }}'")
        + &secret("token", "token: '{{ randAlphaNum 20 }}'")
        + &format!("{{{{ if .Values.broken }}}}\n{}{{{{ end }}}}\n", failing_job("broken"));
    Chart::new(namespace, &[("templates/all.yaml", &template)])
}

fn versions(chart: &Chart) -> Vec<String> {
    let describe = |object: &Value| format!("{} {}", object.name(), object["data"]["version"].text());
    let all = chart.get("configmaps");
    let own = all["items"].items().iter().filter(|object| !object.name().starts_with("kube-"));
    own.map(describe).collect()
}

#[test]
fn a_rollback_leaves_the_objects_and_the_records_that_helms_does() {
    let (ours, helms) = (chart("rolled-chart"), chart("rolled-by-helm"));
    ours.apply("--set-value version=one").exits(0);
    let token = ours.secret("token", "token");
    ours.apply("--set-value version=two").exits(0);
    ours.shell("mv shop elsewhere");
    ours.settle("rollback --name shop --yes").exits(0).says("a pre-rollback hook");
    for command in
        ["install shop ./shop --set version=one", "upgrade shop ./shop --set version=two", "rollback shop 1"]
    {
        helms.helm(command).exits(0);
    }

    assert_eq!(versions(&ours), versions(&helms));
    assert_eq!(ours.history(), helms.history());
    assert_eq!(ours.secret("token", "token"), token);
    assert_eq!(ours.helm("get values shop").exits(0).stdout, helms.helm("get values shop").stdout);
    assert_eq!(ours.helm("get manifest shop").stdout, ours.helm("get manifest shop --revision 1").stdout);
    ours.helm("history shop").says("Rollback to 1");

    ours.settle("rollback --name shop --yes").exits(0).says("no writes");
    ours.shell("mv elsewhere shop");
    ours.is_unchanged_by("--set-value version=one");
    ours.helm("upgrade shop ./shop --set version=three").exits(0);
}

#[test]
fn a_failed_upgrade_is_rolled_back() {
    let chart = chart("atomic-chart");
    chart.apply("--set-value version=one").exits(0);
    chart
        .apply("--set-value version=two,broken=true --rollback-on-failure")
        .exits(1)
        .says("rolled back to revision 1");
    assert_eq!(chart.history(), ["superseded", "failed", "deployed"]);
    assert!(chart.has("configmap only-in-one") && !chart.has("configmap/only-in-two job/broken"));
    chart.is_unchanged_by("--set-value version=one");
}

#[test]
fn a_saved_plan_installs_what_was_rendered_and_is_refused_once_helm_has_upgraded() {
    let chart = chart("planned-chart");
    let plan = |version: &str| {
        chart
            .settle(&format!("plan --chart ./shop --name shop --set-value version={version} --out plan"))
            .exits(0);
    };
    plan("one");
    chart.settle("apply --plan plan").exits(0);
    assert!(chart.shell("cat plan").contains(&chart.secret("token", "token")));
    chart.is_unchanged_by("--set-value version=one");

    plan("two");
    chart.helm("upgrade shop ./shop --set version=one").exits(0);
    chart.settle("apply --plan plan").exits(2).says("has had another revision since the plan");
    assert_eq!(chart.history(), ["superseded", "deployed"]);
    plan("two");
    chart.settle("apply --plan plan").exits(0);
    assert_eq!(chart.history(), ["superseded", "superseded", "deployed"]);
    assert!(versions(&chart).contains(&"pre-upgrade two".into()) && !chart.has("configmap only-in-one"));
}
