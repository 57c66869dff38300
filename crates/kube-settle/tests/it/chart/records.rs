//! Releases that Helm and Settle work on in turn.

use serde_json::json;
use settle_io::tools::Package;
use settle_testbed::{Cluster, manifests::*, tools};

use super::{Chart, chart};
use crate::SETTLE;

const APP: &str = r#"{{- $old := lookup "v1" "Secret" .Release.Namespace "password" }}
apiVersion: v1
kind: Secret
metadata: {name: password}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $old }}
  random: {{ randAlphaNum 16 | b64enc }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  {{ .Values.version }}: |
    this key is in one version only
"#;

/// Returns a chart whose `version` decides its config, and which objects it has. Only `web` reads that config.
fn versioned(helm: &Package, namespace: &str) -> Chart {
    let rest = workload("Deployment", "web", "", "envFrom: [{configMapRef: {name: settings}}]", "")
        + &workload("Deployment", "db", "", "envFrom: [{secretRef: {name: password}}]", "")
        + &config_map("only-in-{{ .Values.version }}", "")
        + "{{ if eq .Values.version \"two\" }}\n"
        + &config_map("kept, annotations: {helm.sh/resource-policy: keep}", "")
        + "{{ end }}\n"
        + &config_map(
            "hook, annotations: {helm.sh/hook: 'pre-upgrade,pre-rollback'}",
            "at: '{{ .Release.Revision }}'",
        );
    Chart::with_helm(helm, namespace, &[("templates/app.yaml", APP), ("templates/rest.yaml", &rest)])
}

#[track_caller]
fn assert_is_at(chart: &Chart, version: &str) {
    assert_eq!(chart.get("cm settings")["data"], json!({version: "this key is in one version only\n"}));
    let names = chart.kubectl("get configmaps -o name");
    assert_eq!(
        Vec::from_iter(names.lines().filter(|name| name.contains("only-in"))),
        [format!("configmap/only-in-{version}")]
    );
    chart.helm("get values shop").exits(0).says(&format!("version: {version}"));
}

fn helm_and_settle_take_turns(helm: &Package, namespace: &str) {
    let chart = versioned(helm, namespace);
    let passwords = || chart.get("secret password")["data"].clone();
    let restarts = || (chart.restarts("web"), chart.restarts("db"));
    chart.helm("install shop ./shop --set version=one").exits(0);
    let first = passwords();
    assert_eq!(restarts(), (0, 0));

    chart.apply("--set-value version=two").exits(2).says("--adopt");
    chart.apply("--set-value version=two --adopt").exits(0);
    assert_is_at(&chart, "two");
    assert_eq!((passwords(), restarts()), (first.clone(), (1, 0)));

    chart.helm("rollback shop 1").exits(0);
    assert_is_at(&chart, "one");
    assert_eq!((passwords(), restarts()), (first.clone(), (1, 0)));

    chart.apply("--set-value version=three").exits(0).says("revision 3: Rollback to 1");
    assert_is_at(&chart, "three");
    assert_eq!((passwords(), restarts()), (first, (2, 0)));
    assert_eq!(chart.get("cm hook")["data"]["at"], "4");
    assert_eq!(chart.history(), ["superseded", "superseded", "superseded", "deployed"]);
    chart.is_unchanged_by("--set-value version=three");

    chart.helm("uninstall shop").exits(0);
    let left = chart.kubectl("get deploy,cm -o jsonpath={.items[*].metadata.name}");
    assert_eq!(left, "hook kept kube-root-ca.crt");
    assert!(!chart.has("secret password"));
    chart.apply("--set-value version=one").exits(0);
    assert_eq!(chart.history(), ["deployed"]);
}

#[test]
fn helm_3_and_settle_take_turns() {
    helm_and_settle_take_turns(&tools::HELM, "turns-3");
}

#[test]
fn helm_4_and_settle_take_turns() {
    helm_and_settle_take_turns(&tools::HELM_4, "turns-4");
}

#[test]
fn adopting_an_identical_release_runs_no_hook_and_restarts_no_pod() {
    let chart = versioned(&tools::HELM_4, "identical");
    chart.helm("install shop ./shop --set version=one --labels team=blue").exits(0);
    chart.apply("--set-value version=one --adopt").exits(0);
    assert_eq!((chart.restarts("web"), chart.restarts("db"), chart.history().len()), (0, 0, 1));
    assert!(!chart.has("cm hook"));
    chart.is_unchanged_by("--set-value version=one");

    chart.apply("--set-value version=two").exits(0);
    assert_eq!(chart.helm("list --short --selector team=blue").stdout, "shop\n");
    for command in ["status shop", "get all shop", "test shop", "upgrade shop ./shop --set version=three"] {
        chart.helm(command).exits(0);
    }
    assert_is_at(&chart, "three");
}

#[test]
fn a_secret_value_that_helm_has_set_can_be_emptied() {
    let chart =
        Chart::new("emptied-value", &[("templates/all.yaml", &secret("s", "token: '{{ .Values.token }}'"))]);
    chart.helm("install shop ./shop --set token=old").exits(0);
    chart.apply("--adopt --set-value token=").exits(0);
    assert_eq!(chart.secret("s", "token"), "");
}

#[test]
fn pods_that_helm_has_restarted_are_not_restarted_again() {
    let reads = "envFrom: [{configMapRef: {name: settings}}]";
    let template = config_map("settings", "level: '{{ .Values.level }}'")
        + &workload(
            "Deployment",
            "rolled",
            "",
            &format!("{reads}, args: ['{{{{ sha1sum .Values.level }}}}']"),
            "",
        )
        + &workload("Deployment", "stale", "", reads, "");
    let chart = Chart::new("rolled", &[("templates/all.yaml", &template)]);
    let restarts = || (chart.restarts("rolled"), chart.restarts("stale"));
    chart.apply("--set-value level=info").exits(0);
    chart.helm("upgrade shop ./shop --set level=debug").exits(0);
    assert_eq!(restarts(), (1, 0));
    chart.apply("--set-value level=debug").exits(0);
    assert_eq!((restarts(), chart.history().len()), ((1, 1), 2));
}

#[test]
fn what_someone_else_has_upgraded_is_not_deleted() {
    let chart = versioned(&tools::HELM_4, "theirs");
    chart.write("shop/templates/wipe.yaml", config_map("wipe, annotations: {helm.sh/hook: pre-delete}", ""));
    chart.apply("--set-value version=ours").exits(0);
    chart.helm("upgrade shop ./shop --set version=theirs").exits(0);
    // An attempt that has failed in between does not make their objects ours.
    let stuck = workload("Deployment", "stuck", "progressDeadlineSeconds: 1", "", &gate("never"));
    let stuck = chart.write("shop/templates/stuck.yaml", stuck);
    chart.apply("--set-value version=ours").exits(1);
    std::fs::remove_file(stuck).unwrap();
    chart
        .apply("--set-value version=ours")
        .exits(0)
        .says("someone else has changed")
        .says("configmap/only-in-theirs");
    assert!(chart.has("cm only-in-theirs") && chart.has("cm only-in-ours"));
    assert_eq!(chart.get("cm settings")["data"].as_object().unwrap().len(), 1);

    chart.helm("upgrade shop ./shop --set version=ours").exits(0);
    let objects = || chart.kubectl("get deploy,cm -o jsonpath={..metadata.uid}");
    let before = objects();
    chart
        .settle("delete --name shop --yes")
        .exits(0)
        .says("someone else has upgraded")
        .never_says("configmap/wipe");
    assert_eq!((objects(), chart.history().pop().unwrap().as_str()), (before, "deployed"));
}

#[test]
fn ten_revisions_are_kept_and_a_killed_helm_is_outlived() {
    let stuck = job("stuck, annotations: {helm.sh/hook: pre-upgrade}", "", "", &gate("never"));
    let template =
        config_map("app", "n: '{{ .Values.n }}'") + "{{ if .Values.stuck }}\n" + &stuck + "{{ end }}";
    let chart = Chart::new("trimmed", &[("templates/all.yaml", &template.replace("{n:", "{count:"))]);
    chart.apply("").exits(0);
    let helm = settle_testbed::Running::start(
        &mut chart.program(&chart.path("bin/helm"), "upgrade shop ./shop --set stuck=true"),
    );
    chart.kubectl("wait job/stuck --for create --timeout 2m");
    drop(helm);
    chart.apply("").exits(0).says("pending");
    assert_eq!(chart.history(), ["superseded", "failed", "deployed"]);

    for n in 4..=11 {
        chart.apply(&format!("--set-value n={n}")).exits(0);
    }
    assert_eq!(chart.history().len(), 10);
    assert!(!chart.has("secret sh.helm.release.v1.shop.v1"));
}

#[test]
fn a_helm_release_that_cannot_be_read_stops_an_adoption_and_is_otherwise_a_warning() {
    let cluster = Cluster::shared(SETTLE, "unlisted");
    let install_hook = config_map("first-install, annotations: {helm.sh/hook: pre-install}", "");
    chart(&cluster, &[("templates/all.yaml", &(config_map("app", "") + &install_hook))]);
    cluster
        .put(&secret("sh.helm.release.v1.shop.v1, labels: {owner: helm, name: shop, status: deployed}", ""));
    cluster.addons("unlisted", "{name: shop, namespace: unlisted, helm: {chart: ./shop}}");

    // This user may do all that the run needs, except read Secrets.
    let resources = "configmaps,namespaces,nodes,leases.coordination.k8s.io";
    cluster.kubeconfig_with_role("limited", "[]");
    cluster.kubectl(&format!("create clusterrole unlisted --verb * --resource {resources}"));
    cluster.kubectl(
        "create clusterrolebinding unlisted --clusterrole unlisted --serviceaccount unlisted:limited",
    );

    let up = "up -f unlisted.yaml --no-wait --kubeconfig limited";
    let unreadable = "cannot read the Helm release shop in unlisted";
    cluster.settle(&format!("{up} --adopt")).exits(1).says(unreadable);
    assert!(!cluster.has("cm first-install") && !cluster.has("cm app"));

    cluster.settle(up).exits(0).says(unreadable).says("as a first install");
    assert!(cluster.has("cm first-install") && cluster.has("cm app"));
}
