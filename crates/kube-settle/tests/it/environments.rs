//! One cluster file for several clusters, and the variables of a cluster file.

use serde_json::json;
use settle_testbed::{Cluster, Outcome, Sandbox, manifests::*, tools};

use crate::SETTLE;

const FILE: &str = r#"
apiVersion: kubesettle.dev/v1alpha1
kind: Cluster
metadata: {name: envs}
spec:
  pools: [{name: node, count: 1}]
  ready: {stableFor: 0}
  variables: {TIER: small, PREFIX: envs}
  addons:
    - name: app
      namespace: ${SPACE}
      helm: {chart: ./chart, values: {a: base, nested: {b: base, c: base}}}
    - name: extra
      namespace: ${SPACE}
      substitute: true
      manifests: [extra.yaml]
    - {name: debug, namespace: "${SPACE}", inline: [{apiVersion: v1, kind: ConfigMap, metadata: {name: debug}}]}
  environments:
    staging:
      provider: {existing: {}}
      variables: {SPACE: "${PREFIX}-staging"}
    prod:
      provider: {existing: {}}
      variables: {SPACE: envs-prod, TIER: large}
      addons:
        app: {valuesFiles: [prod.yaml], values: {nested: {b: "${ONLY_IN_PROD}"}}}
        extra:
          patches:
            - {target: ConfigMap/extra, patch: {data: {patched: "yes"}}}
        debug: {enabled: false}
"#;

fn write_files(sandbox: &Sandbox) {
    sandbox.write("settle.yaml", FILE);
    sandbox.write("prod.yaml", "{a: file, nested: {b: file}}");
    sandbox.write("extra.yaml", config_map("extra", "tier: '${TIER}'"));
    sandbox.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    let data = "values: '{{ .Values.a }} {{ .Values.nested.b }} {{ .Values.nested.c }}'";
    sandbox.write("chart/templates/app.yaml", config_map("app", data));
    sandbox.use_helm(&tools::HELM);
}

#[test]
fn each_environment_is_a_cluster_of_its_own() {
    let cluster = Cluster::shared(SETTLE, "environments");
    write_files(&cluster);
    // A variable that happens to be in the shell does not override the file's.
    Outcome::of(cluster.command("up --env staging").env("TIER", "stray")).exits(0);
    cluster.settle("up --env prod").exits(2).says("settle.yaml:26: the variable ONLY_IN_PROD is not set");
    cluster.settle("up --env prod --set ONLY_IN_PROD=own").exits(0);

    let data = |name: &str, environment: &str| {
        cluster.get(&format!("configmap {name} -n envs-{environment}"))["data"].take()
    };
    assert_eq!(data("app", "staging"), json!({"values": "base base base"}));
    assert_eq!(data("extra", "staging"), json!({"tier": "small"}));
    assert_eq!(data("app", "prod"), json!({"values": "file own base"}));
    assert_eq!(data("extra", "prod"), json!({"tier": "large", "patched": "yes"}));
    assert!(cluster.has("configmap debug -n envs-staging") && !cluster.has("configmap debug -n envs-prod"));
    assert!(cluster.state_dir("envs-staging").exists() && cluster.state_dir("envs-prod").exists());

    cluster.settle("plan -f settle.yaml --env staging --exit-code").exits(0);
    cluster
        .settle("plan -f settle.yaml --env staging --set TIER=given --exit-code")
        .exits(4)
        .says("tier: given");
    cluster.settle("down --env staging --yes").exits(0);
    assert!(!cluster.has("configmap app -n envs-staging") && cluster.has("configmap app -n envs-prod"));
}

#[test]
fn a_wrong_choice_or_override_is_refused_at_its_line() {
    let sandbox = Sandbox::new(SETTLE);
    write_files(&sandbox);
    for command in ["up", "down --yes", "plan -f settle.yaml", "status -f settle.yaml"] {
        sandbox.settle(command).exits(2).says("this file has environments: prod, staging").says("--env");
    }
    sandbox.settle("up --env stagin").exits(2).says("did you mean `staging`?");
    sandbox
        .settle("plan --offline -f extra.yaml --env prod")
        .exits(2)
        .says("--env is only for a cluster file");
    for (old, new, cause) in [
        ("debug: {enabled", "debog: {enabled", "settle.yaml:30: there is no addon `debog`"),
        ("debug: {enabled: false}", "debug: {values: {a: b}}", "settle.yaml:30: addon `debug` has no `helm`"),
        ("debug: {enabled", "debug: {enable", "settle.yaml:30: unknown field `enable`"),
        ("ConfigMap/extra", "ConfigMap/other", "settle.yaml:29: this selects no object"),
        ("TIER: large", "TIER: 1.10", "settle.yaml:24: the variable TIER must be text"),
    ] {
        sandbox.write("settle.yaml", FILE.replace(old, new));
        sandbox.settle("plan --offline -f settle.yaml --env prod --set ONLY_IN_PROD=x").exits(2).says(cause);
    }
    sandbox.cluster_file("plain", "{}");
    sandbox.settle("up -f plain.yaml --env prod").exits(2).says("this file has no environments");
}

#[test]
fn a_variables_value_is_in_no_error_and_an_unused_one_is_pointed_out() {
    let cluster = Cluster::shared(SETTLE, "variables");
    let value = "Hunter2-Pass";
    let service =
        "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: '${VALUE}', ports: [{port: 80}]}}";
    for spec in [
        "{version: '${VALUE}'}".into(),
        "{pools: [{name: a, count: '${VALUE}'}]}".into(),
        "{ready: {stableFor: '${VALUE}'}}".into(),
        "{addons: [{name: '${VALUE}', manifests: [a]}]}".into(),
        "{addons: [{name: a, manifests: ['${VALUE}.yaml']}]}".into(),
        format!(
            "{{provider: {{existing: {{}}}}, addons: [{{name: a, namespace: variables, inline: [{service}]}}]}}"
        ),
    ] {
        cluster.cluster_file("variables", &spec);
        for output in ["text", "json"] {
            let outcome = Outcome::of(
                cluster.command(&format!("up -f variables.yaml -o {output}")).env("VALUE", value),
            );
            assert_ne!(outcome.says("${VALUE}").never_says(value).code, Some(0));
        }
    }
    assert!(!cluster.shell("cat home/clusters/variables/*").contains(value));

    cluster.write("in.yaml", config_map("one", "a: '${IN_MANIFEST}', b: '${REPLICAS:-1}'"));
    cluster.addons("variables", "{name: a, namespace: variables, substitute: true, manifests: [in.yaml]}");
    let outcome = cluster.settle("up -f variables.yaml --set IN_MANIFEST=1 --set REPLICA=2").exits(0);
    outcome.says("nothing uses --set REPLICA; did you mean `REPLICAS`?").never_says("IN_MANIFEST");
    cluster.settle("plan -f in.yaml --set IN_MANIFEST=1").says("nothing uses --set IN_MANIFEST");
}
