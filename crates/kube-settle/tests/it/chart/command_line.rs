//! A chart without a cluster file: `apply --chart`, `plan --chart` and `template`.

use std::fs;

use settle_core::Json;
use settle_testbed::{
    Sandbox,
    manifests::*,
    registry::{PASSWORD, Registry, USER},
    web,
};

use super::{Chart, chart};
use crate::SETTLE;

#[test]
fn a_user_with_only_the_rights_that_helm_needs_can_install_upgrade_and_delete() {
    let template = secret("s", "password: '{{ randAlpha 9 }}'")
        + &workload(
            "Deployment",
            "app",
            "",
            "args: ['{{ .Values.a }}'], envFrom: [{secretRef: {name: s}}]",
            "",
        )
        + &object("v1", "ServiceAccount", "for-{{ .Values.a }}", "");
    let chart = Chart::new("helm-rights", &[("templates/all.yaml", &template)]);
    chart.kubeconfig_with_role(
        "limited",
        "[{apiGroups: ['', apps], resources: [secrets, serviceaccounts, deployments], verbs: ['*']}, \
         {apiGroups: ['', apps], resources: [pods, replicasets], verbs: [list, watch]}]",
    );
    chart.helm("install oracle ./shop --set a=0 --wait --kubeconfig limited").exits(0);
    chart.helm("uninstall oracle --kubeconfig limited").exits(0);

    chart.apply("--set-value a=1 --kubeconfig limited").exits(0);
    chart.apply("--set-value a=2 --kubeconfig limited").exits(0);
    assert!(chart.has("sa for-2") && !chart.has("sa for-1"));
    chart.settle("delete --name shop --yes --kubeconfig limited").exits(0);
    assert_eq!(chart.kubectl("get deploy,secrets -o name"), "");
}

#[test]
fn a_plan_changes_nothing_and_notes_are_shown_once_without_secrets() {
    let template = secret("s", "password: '{{ .Values.password }}'");
    let notes = "Log in to {{ .Release.Name }} with {{ .Values.password }}.\n::error::not a command";
    let chart = Chart::new("noted", &[("templates/all.yaml", &template), ("templates/NOTES.txt", notes)]);
    let flags = "--set-value password=hunter2";
    let plan = |flags: &str| chart.settle(&format!("plan --chart ./shop --name shop --exit-code {flags}"));
    plan(flags).exits(4).says("create secret/s").never_says("hunter2");
    assert!(!chart.has("secrets"));

    chart
        .apply(flags)
        .exits(0)
        .says("| Log in to shop with ***.")
        .never_says("::error")
        .never_says("hunter2");
    chart.apply(flags).exits(0).never_says("Log in");
    plan(flags).exits(0);
    plan(&format!("{flags},unused=1")).exits(4).says("Helm's record of revision 2");
    let events = chart.apply("--set-value password=hunter3 -o json").exits(0).events();
    assert!(
        events.iter().any(|event| event["event"] == "notes" && event["text"].text().starts_with("Log in"))
    );
}

#[test]
fn what_is_not_the_releases_own_is_neither_taken_nor_deleted_unasked() {
    let chart = Chart::new("strangers", &[("templates/all.yaml", &secret("db", "password: chart"))]);
    chart.kubectl("create secret generic db --from-literal password=mine");
    chart.helm("install shop ./shop").exits(1);
    chart.apply("").exits(1).says("is not part of the release").says("--adopt");
    assert_eq!(chart.kubectl("get secrets -o name"), "secret/db\n");
    assert_eq!(chart.secret("db", "password"), "mine");

    chart.helm("install shop ./shop --take-ownership --force-conflicts").exits(0);
    chart.settle("delete --name shop --yes").exits(0).says("the Helm release shop in strangers stays");
    assert!(chart.has("secret db"));
}

#[test]
fn a_chart_may_render_nothing_unless_that_would_prune_it_all() {
    let template = format!(
        "{{{{ if .Values.wanted }}}}\n{}{}{{{{ end }}}}",
        config_map("app", "a: b"),
        config_map("app", "a: c")
    );
    let chart = Chart::new("nothing", &[("templates/all.yaml", &template)]);
    chart.apply("").exits(0);
    chart.is_unchanged_by("");
    chart.shell(&format!("echo 'wanted: true' | {SETTLE} apply --chart ./shop --name shop --values -"));
    chart.apply("").exits(2).says("renders no objects");
    assert_eq!(chart.get("cm app")["data"]["a"], "c");
}

#[test]
fn flags_with_another_meaning_in_helm_are_explained() {
    let chart = Chart::new("misused", &[("templates/all.yaml", &config_map("app", ""))]);
    chart.write("list.yaml", "[a]");
    for (flags, expected) in [
        ("-f values.yaml", "--values"),
        ("--set a=1", "--set-value"),
        ("--set-value hunter2", "takes KEY=VALUE"),
        ("--set-value a={hunter2", "must end with `}`"),
        ("--values list.yaml", "must hold a mapping"),
    ] {
        chart.apply(flags).exits(2).says(expected).never_says("hunter2");
    }
    chart.settle("apply --chart ./shop").exits(2).says("needs --name");
    chart.settle("apply --chart ./shop --name Shop").exits(2).says("cannot be the name of a release");
    assert!(!chart.has("secrets") && !chart.has("cm app"));
}

#[test]
fn template_prints_the_objects_of_any_input_without_a_cluster() {
    let sandbox = Sandbox::new(SETTLE);
    let template = config_map("'{{ .Release.Name }}'", "answer: '{{ .Values.answer }}'");
    chart(&sandbox, &[("templates/all.yaml", &template)]);
    sandbox.write("plain.yaml", config_map("plain", "answer: 'no'"));
    let addons = "[{name: edited, namespace: own, helm: {chart: ./shop}, patches: [{target: ConfigMap, patch: {data: {answer: '010'}}}]}]";
    sandbox.cluster_file("file", &format!("{{provider: {{existing: {{}}}}, addons: {addons}}}"));

    for (input, expected) in [
        ("--chart ./shop --name shop --set-value answer=on -n given", "given/shop on"),
        ("-f plain.yaml", "default/plain no"),
        ("-f file.yaml", "own/edited 010"),
    ] {
        sandbox.write("out.yaml", sandbox.settle(&format!("template {input}")).exits(0).stdout);
        let object = sandbox.kubectl("label --local -f out.yaml a=b -o json");
        let object: serde_json::Value = serde_json::from_str(&object).unwrap();
        assert_eq!(
            format!("{}/{} {}", object.namespace(), object.name(), object["data"]["answer"].text()),
            expected
        );
    }

    sandbox.write(
        "role.yaml",
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "reader, namespace: stray", ""),
    );
    sandbox.settle("template -f role.yaml").exits(0).says("name: reader").never_says("namespace:");
}

#[test]
fn private_charts_are_pulled_with_the_logins_of_helm() {
    let chart =
        Chart::new("private-chart", &[("templates/all.yaml", &config_map("'{{ .Release.Name }}'", ""))]);
    let Some(registry) = Registry::start(&chart) else { return };
    chart.shell("helm package shop -d repo; helm repo index repo");
    let folder = chart.path("repo");
    let repository = web::serve_as(None, move |request| match request.header("authorization") {
        Some(_) => web::response("200 OK", &fs::read(folder.join(&request.path[1..])).unwrap()),
        None => web::response("401 Unauthorized", b""),
    });
    let login = format!("--username {USER} --password {PASSWORD}");
    let address = &registry.address;
    chart.helm(&format!("push repo/shop-1.0.0.tgz oci://{address} --plain-http {login}")).exits(0);

    let from_registry =
        format!("apply --chart oci://{address}/shop --version ^1 --plain-http --name from-registry");
    chart.settle(&from_registry).exits(2).says("helm cannot pull");
    chart.helm(&format!("registry login {address} --plain-http {login}")).exits(0);
    chart.settle(&from_registry).exits(0);

    chart
        .settle(&format!("apply --chart shop --repo {repository} --name from-repository"))
        .exits(2)
        .says("401");
    chart.helm(&format!("repo add team {repository} {login}")).exits(0);
    chart.settle("apply --chart team/shop --name from-repository").exits(0);
    assert!(chart.has("cm from-registry") && chart.has("cm from-repository"));
}
