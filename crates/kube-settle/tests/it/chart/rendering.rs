//! What a chart is told about the cluster and the release, and how its output is read.

use std::fs;

use serde_json::json;
use settle_testbed::{Cluster, manifests::*, tools, web};

use super::{Chart, chart};
use crate::SETTLE;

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

const EVERYTHING_A_TEMPLATE_SEES: &str = r#"apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
data:
  release: {{ list .Release.Revision .Release.IsInstall .Release.IsUpgrade .Release.Service | join " " }}
  versions: {{ .Capabilities.KubeVersion }} {{ .Capabilities.HelmVersion.Version }}
  apis: "{{ range sortAlpha .Capabilities.APIVersions }}{{ if not (contains ".test" .) }}{{ . }} {{ end }}{{ end }}"
  found: {{ (lookup "v1" "ServiceAccount" .Release.Namespace "there").metadata.uid }}
  missing: {{ lookup "v1" "Secret" .Release.Namespace "absent" | toJson | quote }}
  values: {{ toJson .Values | quote }}
  numbers: "{{ .Values.set }} {{ .Values.file }}"
  kept: |+
    one

---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }} }
stringData:
  last: |
    line
{{- "" -}}
"#;

#[test]
fn both_versions_of_helm_install_and_upgrade_to_the_same_data() {
    let values = r"--values values.yaml --set-value set=10000000,list={a,2},deep.er[1].key=007 --set-value a\.b=x\,y=z,gone=null";
    for (helm, namespace) in [(&tools::HELM, "exact-3"), (&tools::HELM_4, "exact-4")] {
        let files = [
            ("templates/all.yaml", EVERYTHING_A_TEMPLATE_SEES),
            ("values.yaml", "gone: soon\nlist: [x, y, z]\n"),
            ("charts/part/Chart.yaml", "apiVersion: v2\nname: part\nversion: 1.0.0\n"),
            ("charts/part/values.yaml", "size: 1\n"),
        ];
        let chart = Chart::with_helm(helm, namespace, &files);
        chart.kubectl("create serviceaccount there");
        for file in ["file: 10000000", "file: yes", "part: {size: 2}"] {
            chart.write("values.yaml", file);
            chart
                .helm(&format!("upgrade --install oracle ./shop {}", values.replace("set-value", "set")))
                .exits(0);
            chart.apply(values).exits(0);
            for kind in ["configmap", "secret"] {
                assert_eq!(
                    chart.get(&format!("{kind} shop"))["data"],
                    chart.get(&format!("{kind} oracle"))["data"]
                );
            }
        }
        assert_eq!(chart.secret("shop", "last"), "line\n");
    }
}

#[test]
fn a_null_is_an_empty_value_unless_helm_has_removed_it() {
    let chart = Chart::with_helm(
        &tools::HELM,
        "nulls",
        &[("templates/c.yaml", &config_map("'{{ .Release.Name }}'", "a: b, empty: null"))],
    );
    let data = |name: &str| chart.get(&format!("configmap {name}"))["data"].clone();
    chart.helm("install shop ./shop").exits(0);
    chart.settle("apply --chart ./shop --name fresh").exits(0);
    assert_eq!([data("fresh"), data("shop")], [(); 2].map(|()| json!({"a": "b", "empty": ""})));

    chart.helm("upgrade shop ./shop").exits(0);
    chart.apply("--adopt").exits(0);
    chart.is_unchanged_by("");
    assert_eq!(data("shop"), json!({"a": "b"}));
}

#[test]
fn a_rerun_calls_no_helm_until_something_that_the_chart_has_read_changes() {
    let template = config_map(
        "copy",
        r#"a: '{{ (lookup "v1" "ConfigMap" .Release.Namespace "source").data.a }}', revision: '{{ .Release.Revision }}'"#,
    );
    // Any CRD changes what a chart can see, so this needs a cluster to itself.
    let chart = Chart(Cluster::fresh(SETTLE, "{}"));
    super::chart(&chart, &[("templates/all.yaml", &template)]);
    let helm = tools::install(&tools::HELM_4).join("helm");
    chart.write("bin/helm", format!("#!/bin/sh\necho \"$*\" >>calls\nexec {} \"$@\"\n", helm.display()));
    chart.shell("chmod +x bin/helm");
    chart.put(&config_map("source", "a: first"));
    let flags = "--set-value password=hunter2";
    chart.apply(flags).exits(0);
    assert!(!fs::read_to_string(chart.path("calls")).unwrap().contains("hunter2"));

    fs::remove_file(chart.path("calls")).unwrap();
    chart.is_unchanged_by(flags);
    assert!(!chart.path("calls").exists());

    chart.put(&widget_crd("unrelated.test", "Namespaced", ""));
    chart.kubectl("wait crd/widgets.unrelated.test --for condition=Established");
    chart.apply(flags).exits(0).says("no writes");
    assert!(chart.path("calls").exists());

    chart.put(&config_map("source", "a: second"));
    chart.apply(flags).exits(0);
    assert_eq!(chart.get("cm copy")["data"], json!({"a": "second", "revision": "2"}));
}

#[test]
fn flaws_that_helm_tolerates_are_warnings_in_a_chart_and_errors_in_a_manifest() {
    let container =
        "env: [{name: LEVEL, value: info}, {name: LEVEL, value: 'LAST'}], securityContext: {fsGroup: 1}";
    let flawed = workload("Deployment", "app", "", container, "");
    let chart =
        Chart::new("flawed", &[("templates/all.yaml", &flawed.replace("LAST", "{{ .Values.level }}"))]);
    chart.write("manifest.yaml", flawed.replace("name: app}", "name: plain}"));
    chart.settle("apply -f manifest.yaml").exits(1);

    chart.helm("install shop ./shop --set level=debug --server-side=false").exits(0);
    let adoption = chart.apply("--adopt --set-value level=debug").exits(0);
    adoption.says("securityContext.fsGroup is unknown").says("has name \"LEVEL\" more than once");
    chart.is_unchanged_by("--set-value level=debug");
    assert_eq!(chart.restarts("app"), 0);

    chart.apply("--set-value level=trace").exits(0);
    let env = &chart.get("deploy app")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(*env, json!([{"name": "LEVEL", "value": "trace"}]));
    chart.is_unchanged_by("--set-value level=trace");
}

#[test]
fn ciphertext_and_values_against_the_schema_are_refused() {
    let cipher = "'ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]'";
    let template = secret("s", "url: 'db://{{ .Values.password }}@host'");
    let schema = r#"{"properties": {"password": {"type": "string"}}}"#;
    let chart = Chart::new("encrypted", &[("templates/all.yaml", &template), ("values.schema.json", schema)]);
    chart.apply("--set-value password=working").exits(0);
    chart.apply("--set-value password=1").exits(2).says("schema");

    chart.write("values.yaml", format!("password: {cipher}"));
    chart
        .apply("--values values.yaml")
        .exits(2)
        .says("values.yaml:1")
        .says("`password` is encrypted with SOPS");
    for (file, text) in [
        ("values.yaml", format!("password: {cipher}")),
        ("templates/more.yaml", secret("t", &format!("k: {cipher}"))),
    ] {
        let path = chart.write(&format!("shop/{file}"), text);
        chart.apply("").exits(2).says("encrypted with SOPS");
        fs::remove_file(path).unwrap();
    }
    assert_eq!((chart.secret("s", "url").as_str(), chart.history().len()), ("db://working@host", 1));
}
