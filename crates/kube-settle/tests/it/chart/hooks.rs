//! A chart's hooks: which run when, and what becomes of them.

use std::path::Path;

use serde_json::json;
use settle_testbed::{Cluster, manifests::*};

use super::{Chart, chart};
use crate::SETTLE;

/// A Job that adds its name, and whether the app existed, to the ConfigMap `trail`.
fn hook(name: &str, events: &str, rest: &str) -> String {
    let script = format!(
        "app=$(kubectl get deploy app -o name --ignore-not-found); kubectl annotate --overwrite cm trail \
         \"ran=$(kubectl get cm trail -o 'jsonpath={{.metadata.annotations.ran}}') {name}${{app:++app}}\""
    );
    let metadata = format!("{name}, annotations: {{helm.sh/hook: '{events}', {rest}}}");
    job(
        &metadata,
        "backoffLimit: 0",
        &format!("command: [sh, -ec, {}]", json!(script)),
        "serviceAccountName: hooks",
    )
}

const SECRETS: &str = r#"{{- $tls := genSelfSignedCert "hook" nil (list (printf "hook.%s.svc" .Release.Namespace)) 30 }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {tls.crt: {{ $tls.Cert | b64enc }}, tls.key: {{ $tls.Key | b64enc }} }
---
apiVersion: v1
kind: Secret
metadata: {name: password}
stringData: {password: {{ randAlphaNum 16 | quote }} }
"#;

#[test]
fn a_chart_installs_upgrades_and_deletes_with_its_hooks() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "charted") else { return };
    cluster
        .import_image("example.test/webhook:1", &Path::new(SETTLE).with_file_name("examples/test-webhook"));
    cluster.put(
        &(config_map("trail", "")
            + &account(
                "hooks",
                "charted",
                "[{apiGroups: ['', apps], resources: [configmaps, deployments], verbs: [get, patch]}]",
            )),
    );
    let backend = workload(
        "Deployment",
        "hook",
        "",
        "command: [test-webhook, serve, /certs], volumeMounts: [{name: certs, mountPath: /certs}]",
        "volumes: [{name: certs, secret: {secretName: tls}}]",
    )
    .replace("/tools:", "/webhook:")
        + &object(
            "v1",
            "Service",
            "hook",
            "spec: {selector: {app: hook}, ports: [{port: 443, targetPort: 8443}]}",
        );
    let client =
        "{service: {namespace: charted, name: hook, path: /hook}, caBundle: {{ $tls.Cert | b64enc }} }";
    let secrets = SECRETS.to_owned()
        + &webhook(
            "Mutating",
            "charted",
            "charted",
            client,
            "pods",
            "objectSelector: {matchLabels: {app: app}}",
        );
    let app = workload(
        "Deployment",
        "app",
        "",
        "envFrom: [{secretRef: {name: password}}], env: [{name: V, value: '{{ .Values.version }}'}]",
        "",
    ) + &widget("charted.test", "w", "size: 1");
    let hooks = [
        hook("second", "pre-install", "helm.sh/hook-weight: '5', helm.sh/hook-delete-policy: hook-succeeded"),
        hook("zeroth", "pre-install,pre-upgrade", "helm.sh/hook-weight: '-1'"),
        hook("after", "post-install,post-upgrade", ""),
        hook("farewell", "pre-delete", ""),
        hook("gone", "post-delete", ""),
        hook("test", "test", ""),
    ];
    let crd = widget_crd("charted.test", "Namespaced", "");
    chart(
        &cluster,
        &[
            ("crds/crd.yaml", &crd),
            ("templates/backend.yaml", &backend),
            ("templates/secrets.yaml", &secrets),
            ("templates/app.yaml", &app),
            ("templates/hooks.yaml", &hooks.concat()),
        ],
    );
    cluster.addons(
        "charted",
        "{name: shop, namespace: charted, helm: {chart: ./shop, values: {version: '${VERSION}'}}}",
    );
    let up = |version: &str| cluster.settle(&format!("up -f charted.yaml --set VERSION={version}")).exits(0);
    let trail = || {
        let ran = cluster.get("cm trail")["metadata"]["annotations"]["ran"]
            .as_str()
            .unwrap_or_default()
            .trim()
            .to_owned();
        cluster.kubectl("annotate cm trail ran-");
        ran
    };
    let steady = || {
        (
            cluster.kubectl("get secret tls password -o jsonpath={..data}"),
            cluster.kubectl("get pods -l app=hook -o name"),
        )
    };
    let app_pods = || cluster.get("pods -l app=app")["items"].clone();

    up("one");
    assert_eq!(trail(), "zeroth second after+app");
    assert_eq!(app_pods()[0]["metadata"]["annotations"]["seen-by-hook"], "yes");
    assert!(cluster.has("widgets.charted.test w") && cluster.has("job zeroth") && !cluster.has("job second"));
    let (first, pod) = (steady(), app_pods()[0]["metadata"]["uid"].clone());

    up("one").says("no writes");
    assert_eq!((trail(), steady(), &app_pods()[0]["metadata"]["uid"]), (String::new(), first.clone(), &pod));

    cluster.write("shop/crds/crd.yaml", crd.replace("plural: widgets", "plural: widgets, shortNames: [cw]"));
    up("two");
    assert_eq!((trail().as_str(), steady()), ("zeroth+app after+app", first));
    assert_eq!(cluster.get("crd widgets.charted.test")["spec"]["names"]["shortNames"], json!(["cw"]));
    up("two").says("no writes");

    cluster.settle("down -f charted.yaml --set VERSION=two --yes --delete-data").exits(0);
    assert_eq!(trail(), "farewell+app gone");
    assert_eq!(cluster.kubectl("get deploy,job,secret,svc -o name"), "");
    assert!(!cluster.has("crd widgets.charted.test") && !cluster.has("mutatingwebhookconfiguration charted"));
}

#[test]
fn a_hook_that_is_a_pod_holds_the_chart_until_it_has_ended() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "pod-hook") else { return };
    let spec =
        pod_spec("command: [sh, -c, 'until test -e /tmp/go; do sleep 0.1; done']", "restartPolicy: Never");
    let pod =
        object("v1", "Pod", "first, annotations: {helm.sh/hook: pre-install}", &format!("spec: {spec}"));
    chart(&cluster, &[("templates/all.yaml", &(pod + &config_map("later", "")))]);
    cluster.addons("pod-hook", "{name: shop, namespace: pod-hook, helm: {chart: ./shop}}");
    let mut up = cluster.start("up -f pod-hook.yaml --min-uptime 1h");
    up.until_it_says("pod/first in pod-hook: running\n");
    assert!(!cluster.has("configmap later"));
    cluster.exec("first", "touch /tmp/go");
    up.finish().exits(0);
    assert!(cluster.has("configmap later"));
}

/// Returns a hook that needs no container, and stays behind to show that it has run.
fn marker(name: &str, events: &str) -> String {
    config_map(&format!("{name}, annotations: {{helm.sh/hook: '{events}'}}"), "")
}

#[test]
fn a_hook_that_is_also_a_test_runs_at_its_other_events() {
    let hooks = marker("both", "pre-upgrade,test") + &marker("only-test", "test");
    let chart = Chart::new(
        "combined",
        &[("templates/all.yaml", &(hooks + &config_map("app", "a: '{{ .Values.a }}'")))],
    );
    chart.apply("--set-value a=1").exits(0);
    assert!(!chart.has("cm both"));
    chart.apply("--set-value a=2").exits(0);
    assert!(chart.has("cm both") && !chart.has("cm only-test"));
}

#[test]
fn a_hook_for_both_phases_runs_twice_and_one_that_is_left_out_is_named() {
    let twice = job("twice, annotations: {helm.sh/hook: 'pre-install,post-install'}", "", "", "");
    let shadowed = config_map("app, annotations: {helm.sh/hook: pre-install}", "from: hook");
    let chart = Chart::new(
        "namesakes",
        &[("templates/all.yaml", &(twice + &shadowed + &config_map("app", "from: chart")))],
    );
    chart.apply("").exits(0).says("job/twice-post").says("hook configmap/app is left out");
    assert_eq!(chart.kubectl("get jobs -o name"), "job.batch/twice\n");
}

#[test]
fn a_plan_names_every_hook_and_a_rename_runs_none() {
    let hooks =
        marker("first", "pre-install") + &marker("before", "pre-delete") + &marker("after", "post-delete");
    let chart = Chart::new("announced", &[("templates/all.yaml", &(hooks + &config_map("app", "")))]);
    let file = |addon: &str| {
        let other = "{name: other, namespace: announced, inline: [{apiVersion: v1, kind: ConfigMap, metadata: {name: o}}]}";
        chart.addons("announced", &format!("{other}, {addon}"));
    };
    let plan = || chart.settle("plan -f announced.yaml").exits(0);
    let up = || chart.settle("up -f announced.yaml --yes --no-wait").exits(0);

    file("{name: old, namespace: announced, helm: {chart: ./shop, release: shop}}");
    plan().says("a pre-install hook").never_says("delete hook");
    up();
    for renamed in ["release: shop", "release: renamed"] {
        file(&format!("{{name: new, namespace: announced, helm: {{chart: ./shop, {renamed}}}}}"));
        plan().never_says("delete hook");
        up().never_says("configmap/before");
    }
    assert_eq!(chart.helm("list --short").stdout, "renamed\n");

    file("");
    plan()
        .says("configmap/before in announced: a pre-delete hook")
        .says("configmap/after in announced: a post-delete hook");
    assert!(!chart.has("cm before"));
    up().says("configmap/before").says("configmap/after");
    assert!(!chart.has("cm app") && !chart.has("secrets"));
}

#[test]
fn a_failed_install_is_recorded_and_its_hooks_are_still_due() {
    let once = config_map(
        "once, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}",
        "",
    );
    let app = workload(
        "Deployment",
        "app",
        "progressDeadlineSeconds: {{ .Values.seconds }}",
        "",
        "nodeSelector: {kubernetes.io/os: '{{ .Values.os }}'}",
    );
    let chart =
        Chart::new("retried", &[("templates/all.yaml", &(once + &app + &marker("last", "post-install")))]);
    chart.apply("--set-value os=none,seconds=1").exits(1);
    assert_eq!(chart.history(), ["failed"]);
    assert!(!chart.has("cm once") && !chart.has("cm last"));

    chart.apply("--set-value os=linux,seconds=600").exits(0);
    assert_eq!(chart.history(), ["failed", "deployed"]);
    assert!(chart.has("cm last"));
}

#[test]
fn tests_run_in_order_and_show_their_logs_without_secrets() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "tested") else { return };
    let container =
        "command: [sh, -c, 'echo pin is $pin; exit {{ .Values.code }}'], envFrom: [{secretRef: {name: s}}]";
    let spec = format!("spec: {}", pod_spec(container, "restartPolicy: Never"));
    let pod = object("v1", "Pod", "first, annotations: {helm.sh/hook: test-success}", &spec);
    let policy = "helm.sh/hook: test, helm.sh/hook-weight: '1', helm.sh/hook-delete-policy: hook-succeeded";
    let job = job(&format!("second, annotations: {{{policy}}}"), "", "command: [echo, all is well]", "");
    chart(&cluster, &[("templates/all.yaml", &(secret("s", "pin: hunter2") + &pod + &job))]);
    let install = |code: u8| {
        cluster.addons(
            "tested",
            &format!("{{name: shop, namespace: tested, helm: {{chart: ./shop, values: {{code: {code}}}}}}}"),
        );
        cluster.settle("up -f tested.yaml").exits(0);
    };

    cluster.settle("test --name shop").exits(2).says("there is no release shop in tested");
    install(0);
    cluster
        .settle("test -f tested.yaml")
        .exits(0)
        .says("| pin is ***")
        .says("| all is well")
        .never_says("hunter2");
    assert!(cluster.has("pod first") && !cluster.has("job second"));
    install(3);
    cluster.settle("test --name shop").exits(1).says("pod/first main | ").never_says("all is well");
    cluster.settle("down -f tested.yaml --yes").exits(0);
    assert!(!cluster.has("pod first"));
}
