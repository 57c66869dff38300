//! A chart's CRDs, and those that someone else has installed.

use settle_testbed::manifests::*;

use super::Chart;

fn crd(group: &str, fields: &[&str]) -> String {
    let fields: Vec<String> = fields.iter().map(|field| format!("{field}: {{type: string}}")).collect();
    let properties = format!("properties: {{{}}}", fields.join(", "));
    widget_crd(group, "Namespaced", "").replace("x-kubernetes-preserve-unknown-fields: true", &properties)
}

fn fields(chart: &Chart, group: &str) -> Vec<String> {
    let crd = chart.get(&format!("crd widgets.{group}"));
    let fields = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    fields.as_object().unwrap().keys().cloned().collect()
}

#[test]
fn a_crd_that_someone_else_has_installed_or_upgraded_is_never_narrowed() {
    let group = "narrowed.test";
    let chart = Chart::new(
        "narrowed-crd",
        &[("templates/all.yaml", &config_map("app", "")), ("crds/w.yaml", &crd(group, &["a"]))],
    );
    chart.apply("--skip-crds").exits(0);
    assert!(!chart.has("crd widgets.narrowed.test"));
    chart.apply("").exits(0);

    chart.put(&crd(group, &["a", "b"]));
    chart.apply("").exits(0);
    chart
        .apply("--adopt --delete-data --set-value x=1")
        .exits(0)
        .says("the chart's copy does not accept b in v1");
    assert_eq!(fields(&chart, group), ["a", "b"]);

    chart.write("shop/crds/w.yaml", crd(group, &["a", "b", "c"]));
    chart.apply("").exits(0).says("--adopt replaces it");
    assert_eq!(fields(&chart, group), ["a", "b"]);

    chart.shell("rm -r shop/crds");
    chart.write("shop/templates/w.yaml", crd(group, &["a"]));
    chart.apply("--adopt").exits(2).says("with a copy that does not accept b in v1");
    chart.settle("delete --name shop --yes --delete-data").exits(0);
    assert_eq!(fields(&chart, group), ["a", "b"]);
}

#[test]
fn templates_see_the_crds_that_helm_would_have_installed_by_then() {
    let has =
        |group: &str| format!("{group}: '{{{{ .Capabilities.APIVersions.Has \"{group}.seen.test/v1\" }}}}'");
    let template =
        config_map("seen", &["on", "off", "own"].map(|group| format!("is-{}", has(group))).join(", "));
    let subchart = |name: &str| format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n");
    let dependencies =
        "dependencies: [{name: used, version: 1.0.0}, {name: unused, version: 1.0.0, condition: wanted}]";
    let chart = Chart::new(
        "seen",
        &[
            ("Chart.yaml", &(subchart("shop") + dependencies)),
            ("values.yaml", "wanted: false"),
            ("templates/all.yaml", &(template + &crd("own.seen.test", &["a"]))),
            ("../used/Chart.yaml", &subchart("used")),
            ("../used/crds/w.yaml", &crd("on.seen.test", &["a"])),
            ("charts/unused/Chart.yaml", &subchart("unused")),
            ("charts/unused/crds/w.yaml", &crd("off.seen.test", &["a"])),
        ],
    );
    chart.helm("package used --destination shop/charts").exits(0);
    chart.apply("").exits(0);
    chart.apply("").exits(0).says("no writes");
    assert_eq!(
        chart.get("cm seen")["data"],
        serde_json::json!({"is-on": "true", "is-off": "false", "is-own": "false"})
    );
    assert!(chart.has("crd widgets.on.seen.test") && !chart.has("crd widgets.off.seen.test"));
}
