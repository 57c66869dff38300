//! Helm charts as addons, rendered by the real `helm`.

use std::{fs, path::Path};

use serde_json::json;
use settle_testbed::{Cluster, Sandbox, manifests::*, tools, web};

use crate::SETTLE;

fn chart(sandbox: &Sandbox, files: &[(&str, &str)]) {
    tools::install(&tools::HELM);
    sandbox.write("shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");
    for (name, text) in files {
        sandbox.write(&format!("shop/{name}"), text);
    }
}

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

const CAPABILITIES_TEMPLATE: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
data:
  minor: {{ .Capabilities.KubeVersion.Minor | quote }}
  widgets: {{ .Capabilities.APIVersions.Has "rendered.test/v1/Widget" | quote }}
  found: {{ dig "data" "a" "nothing" (lookup "v1" "ConfigMap" .Release.Namespace "there") | quote }}
  values: {{ printf "%v %v" .Values.one .Values.two | quote }}
"#;

#[test]
fn a_chart_sees_the_cluster_and_its_values_wherever_it_comes_from() {
    let cluster = Cluster::shared(SETTLE, "rendered");
    chart(&cluster, &[("templates/c.yaml", CAPABILITIES_TEMPLATE)]);
    cluster.put(&config_map("there", "a: live"));
    cluster.write("values.yaml", "one: file\ntwo: file\n");
    cluster.write("crd.yaml", widget_crd("rendered.test", "Namespaced", ""));
    let (helm, url) =
        (tools::install(&tools::HELM).join("helm"), web::serve_folder(None, cluster.path("repo")));
    cluster.shell(&format!("{0} package shop -d repo; {0} repo index repo", helm.display()));
    let blob = |kind: &str, bytes: &[u8]| {
        cluster.write(&format!("repo/v2/shop/blobs/sha256:{}", web::sha256(bytes)), bytes);
        json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": format!("sha256:{}", web::sha256(bytes)), "size": bytes.len()})
    };
    let archive = blob("chart.content.v1.tar+gzip", &fs::read(cluster.path("repo/shop-1.0.0.tgz")).unwrap());
    let index = json!({"schemaVersion": 2, "config": blob("config.v1+json", br#"{"name":"shop","version":"1.0.0"}"#), "layers": [archive]}).to_string();
    for reference in ["1.0.0".into(), format!("sha256:{}", web::sha256(index.as_bytes()))] {
        cluster.write(&format!("repo/v2/shop/manifests/{reference}"), &index);
    }
    let places = [
        ("folder", "chart: ./shop".to_owned()),
        ("archive", "chart: repo/shop-1.0.0.tgz".into()),
        ("repository", format!("chart: shop, repo: '{url}'")),
        ("registry", format!("chart: '{}/shop:1.0.0', plainHttp: true", url.replace("http", "oci"))),
    ];
    let addon = |(name, place): &(&str, String)| {
        format!(
            "{{name: {name}, namespace: rendered, helm: {{{place}, valuesFiles: [values.yaml], values: {{two: inline}}}}}},"
        )
    };
    cluster.addons(
        "rendered",
        &(places.iter().map(addon).collect::<String>() + "{name: crd, manifests: [crd.yaml]}"),
    );
    cluster.settle("up -f rendered.yaml --no-wait").exits(0);
    let expected = json!({"minor": "34", "widgets": "true", "found": "live", "values": "file inline"});
    for (name, _) in &places {
        assert_eq!(cluster.get(&format!("cm {name}"))["data"], expected);
    }

    cluster.write("values.yaml", "one: changed\n");
    cluster.write("shop/templates/broken.yaml", r#"{{ fail "the licence is not accepted" }}"#);
    cluster.settle("up -f rendered.yaml --no-wait").exits(2).says("the licence is not accepted");
    assert_eq!(cluster.get("cm archive")["data"], expected);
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
