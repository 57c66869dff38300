//! Objects and fields that someone else has, or had, a say in.

use serde_json::json;
use settle_testbed::{Cluster, Identity, manifests::*};

use crate::SETTLE;

#[test]
fn drift_names_the_other_manager() {
    let cluster = Cluster::shared(SETTLE, "blame");
    cluster.write("in.yaml", workload("Deployment", "d", "replicas: 1", "", "") + &config_map("c", "a: b"));
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.kubectl("set image deployment/d main=theirs --field-manager intruder");
    cluster.kubectl(r#"patch configmap c -p {"data":{"a":null}}"#);
    let outcome = cluster.settle("apply -f in.yaml").exits(0);
    outcome
        .says("undoes drift in spec.template.spec.containers[0].image, changed by intruder")
        .says("undoes drift in data, removed");
    cluster.kubectl("scale deployment d --replicas 3");
    cluster.settle("apply -f in.yaml").exits(0).says("spec.replicas, changed by kubectl");
    assert_eq!(cluster.get("deployment d")["spec"]["replicas"], 1);
}

#[test]
fn an_autoscalers_count_and_ignored_fields_survive_a_change() {
    let cluster = Cluster::shared(SETTLE, "yielding");
    let autoscaler =
        "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}, maxReplicas: 5}";
    let input = |version: &str| {
        let deployment = workload("Deployment", "d", "replicas: 1", &format!("args: [{version}]"), "");
        deployment
            + &object("autoscaling/v2", "HorizontalPodAutoscaler", "d", autoscaler)
            + &config_map("c", &format!("tuned: {version}, untouched: {version}, fixed: {version}"))
    };
    let ignored = "[{kind: ConfigMap, paths: [data.tuned, /data/untouched]}]";
    cluster.cluster_file("yield", &format!("{{provider: {{existing: {{}}}}, addons: [{{name: a, namespace: yielding, manifests: [in.yaml], ignoreFields: {ignored}}}]}}"));
    cluster.write("in.yaml", input("one"));
    cluster.settle("up -f yield.yaml --no-wait").exits(0);
    cluster.kubectl("scale deployment d --replicas 3");
    cluster.kubectl(r#"patch configmap c -p {"data":{"tuned":"theirs"}}"#);
    cluster
        .settle("up -f yield.yaml --no-wait")
        .exits(0)
        .says("no writes")
        .says("leaves spec.replicas to its autoscaler");
    cluster.write("in.yaml", input("two"));
    cluster.settle("up -f yield.yaml --no-wait").exits(0).says("2 updated");
    assert_eq!(cluster.get("deployment d")["spec"]["replicas"], 3);
    assert_eq!(
        cluster.get("configmap c")["data"],
        json!({"tuned": "theirs", "untouched": "one", "fixed": "two"})
    );
    cluster.settle("status -f yield.yaml").never_says("differs");
}

#[test]
fn an_injected_ca_bundle_and_rules_that_the_addons_controller_rewrites_are_left() {
    let cluster = Cluster::shared(SETTLE, "injected");
    let rights = "[{apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [update]}]";
    let input = |rest: &str| {
        let configuration = webhook(
            "Validating",
            "injected",
            "none",
            "{url: 'https://127.0.0.1:1/', caBundle: Cg==}",
            "leases",
            rest,
        );
        configuration
            + &deployment("controller", "serviceAccountName: controller")
            + &account("controller", "injected", rights)
    };
    let patch = |field: &str, value: serde_json::Value, manager: &str| {
        let patch = json!([{"op": "replace", "path": format!("/webhooks/0/{field}"), "value": value}]);
        cluster.kubectl(&format!(
            "patch validatingwebhookconfiguration injected --type json -p {patch} --field-manager {manager}"
        ));
    };
    let live = || cluster.get("validatingwebhookconfiguration injected")["webhooks"][0].take();
    let (bundle, apply) =
        (Identity::self_signed("a").ca_bundle(), || cluster.settle("apply -f in.yaml --no-wait").exits(0));
    cluster.write("in.yaml", input("timeoutSeconds: 1"));
    apply();
    patch("clientConfig/caBundle", json!(bundle), "injector");
    patch("rules/0/resources", json!(["events"]), "controller");
    apply().says("no writes");
    patch("timeoutSeconds", json!(9), "kubectl-edit");
    apply().says("timeoutSeconds, changed by kubectl-edit");
    assert_eq!(
        [&live()["timeoutSeconds"], &live()["rules"][0]["resources"]],
        [&json!(1), &json!(["events"])]
    );
    cluster.write("in.yaml", input("timeoutSeconds: 2"));
    apply().says("1 updated");
    assert_eq!(live()["clientConfig"]["caBundle"], bundle);
    cluster.kubectl("delete validatingwebhookconfiguration injected");
}

#[test]
fn a_field_applied_client_side_can_be_removed() {
    let cluster = Cluster::shared(SETTLE, "client-side");
    cluster.write("in.yaml", config_map("c", "kept: a, dropped: a"));
    cluster.kubectl("apply -f in.yaml");
    cluster.kubectl(r#"patch configmap c -p {"data":{"theirs":"a"}}"#);
    cluster.write("in.yaml", config_map("c", "kept: a"));
    cluster.settle("apply -f in.yaml").exits(0);
    assert_eq!(cluster.get("configmap c")["data"], json!({"kept": "a", "theirs": "a"}));
}

#[test]
fn another_sets_and_helms_objects_are_taken_only_with_adopt() {
    let cluster = Cluster::shared(SETTLE, "adopt");
    cluster.write("first.yaml", config_map("shared", ""));
    cluster.settle("apply -f first.yaml --name first").exits(0);
    cluster
        .write("chart.yaml", config_map("chart, annotations: {meta.helm.sh/release-name: shop}", "old: a"));
    cluster.kubectl("create -f chart.yaml --field-manager helm");
    let uid = cluster.get("configmap shared")["metadata"]["uid"].take();

    for many in [0, 8] {
        let new: String = (0..=many).map(|index| config_map(&format!("new-{index}"), "")).collect();
        cluster.write("in.yaml", config_map("shared", "") + &config_map("chart", "") + &new);
        for flags in ["--name second", ""] {
            cluster
                .settle(&format!("apply -f in.yaml {flags}"))
                .exits(2)
                .says("belongs to another set")
                .says("the Helm release shop");
        }
        assert!(!cluster.has("configmap new-0 settle-set-second"));
    }
    cluster
        .settle("apply -f in.yaml --name second --adopt")
        .exits(0)
        .says("adopted from the Helm release shop");
    assert!(cluster.get("configmap chart")["data"].is_null());
    cluster.settle("apply -f first.yaml --name first").exits(1).says("belongs to another set");
    cluster.settle("delete --name first --yes").exits(0).says("not in this set any more");
    assert_eq!(cluster.get("configmap shared")["metadata"]["uid"], uid);
}

#[test]
fn an_immutable_field_is_named_and_only_a_job_or_an_annotation_recreates() {
    let cluster = Cluster::shared(SETTLE, "immutable");
    let frozen = |metadata: &str, data: &str| {
        object("v1", "ConfigMap", metadata, &format!("immutable: true, data: {{{data}}}"))
    };
    cluster.write("in.yaml", job("j", "", "args: [one]", "") + &frozen("c", "a: one"));
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.write("in.yaml", job("j", "", "args: [two]", ""));
    cluster.settle("apply -f in.yaml").exits(0).says("made anew, since spec.template cannot be changed");
    assert_eq!(cluster.get("job j")["spec"]["template"]["spec"]["containers"][0]["args"][0], "two");

    cluster.write("in.yaml", frozen("c", "a: two"));
    cluster.settle("apply -f in.yaml").exits(1).says("(in.yaml:2): data cannot be changed in place");
    let recreated = "c, annotations: {kubesettle.dev/recreate: 'true'}";
    cluster.write("in.yaml", frozen(recreated, "'not a key': two"));
    cluster.settle("apply -f in.yaml").exits(1).says("not a key");
    assert_eq!(cluster.get("configmap c")["data"]["a"], "one");
    cluster.write("in.yaml", frozen(recreated, "a: two"));
    cluster.settle("apply -f in.yaml").exits(0);
    assert_eq!(cluster.get("configmap c")["data"]["a"], "two");
}

#[test]
fn what_templates_leave_behind_is_taken_as_kubectl_takes_it() {
    let cluster = Cluster::shared(SETTLE, "templates");
    let typed = widget_crd("nulls.test", "Namespaced", "").replace(
        "x-kubernetes-preserve-unknown-fields: true",
        "properties: {spec: {type: object, properties: {name: {type: string}}}}",
    );
    cluster.write(
        "in.yaml",
        typed
            + &widget("nulls.test", "w", "name: null")
            + &config_map("c, labels: {a: null}", "a: b, c: null"),
    );
    cluster.settle("apply -f in.yaml").exits(0);
    assert_eq!(cluster.get("configmap c")["data"], json!({"a": "b"}));
    cluster.settle("apply -f in.yaml").exits(0).says("no writes");

    cluster.write(
        "in.yaml",
        workload("Deployment", "d", "", "env: [{name: TWICE, value: a}, {name: TWICE, value: b}]", ""),
    );
    cluster
        .settle("apply -f in.yaml")
        .exits(1)
        .says("(in.yaml:2): ")
        .says(r#"duplicate entries for key [name="TWICE"]"#);
    cluster.write("in.yaml", object("v1", "Endpoints", "old", ""));
    cluster
        .settle("apply -f in.yaml")
        .exits(0)
        .says("warning: endpoints/old in templates: v1 Endpoints is deprecated");
}

#[test]
fn a_user_whose_rights_end_at_one_namespace_gets_by_and_is_told_what_is_missing() {
    let cluster = Cluster::shared(SETTLE, "tenant");
    let rules = |groups: &str| format!("[{{apiGroups: [{groups}], resources: ['*'], verbs: ['*']}}]");
    cluster.kubeconfig_with_role("full", &rules("'', apps, coordination.k8s.io"));
    let app = |value: &str| {
        secret("s", value) + &workload("Deployment", "d", "", "envFrom: [{secretRef: {name: s}}]", "")
    };
    cluster.write("in.yaml", app("a: one") + &config_map("old", ""));
    cluster.settle("apply -f in.yaml --name app --kubeconfig full").exits(0).says("may not list webhooks");
    cluster.write("in.yaml", app("a: two"));
    cluster
        .settle("plan -f in.yaml --name app --kubeconfig full")
        .exits(0)
        .says("1 to update, 1 to restart, 1 to prune");
    cluster
        .settle("apply -f in.yaml --name app --prune --kubeconfig full")
        .exits(0)
        .says("2 updated, 0 unchanged, 1 deleted");
    cluster.write("job.yaml", job("j", "", "", ""));
    cluster
        .settle("apply -f job.yaml --kubeconfig full")
        .exits(1)
        .says("nothing was changed")
        .says(r#"apiGroups: ["batch"], resources: [jobs]"#);
    cluster.settle("delete --name app --yes --kubeconfig full").exits(0);
    assert!(
        !cluster
            .has("deployment/d secret/s secret/settle-set-app configmap/settle-set-app lease/settle-set-app")
    );
}

#[test]
fn an_empty_field_has_drifted_only_if_it_was_replaced() {
    let cluster = Cluster::shared(SETTLE, "empties");
    let policy =
        object("networking.k8s.io/v1", "NetworkPolicy", "deny", "spec: {podSelector: {}, ingress: []}");
    let role = object("rbac.authorization.k8s.io/v1", "Role", "none", "rules: []");
    cluster.write(
        "in.yaml",
        policy + &role + &workload("Deployment", "d", "strategy: {}", "env: [], resources: {}", ""),
    );
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.kubectl("set env deploy/d ADDED=yes");
    cluster.kubectl("set resources deploy/d --limits cpu=1");
    cluster.settle("apply -f in.yaml").exits(0).says("no writes");
    cluster
        .kubectl(r#"patch netpol deny -p {"spec":{"ingress":[{}],"podSelector":{"matchLabels":{"a":"b"}}}}"#);
    cluster
        .kubectl(r#"patch role none -p {"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]}"#);
    cluster
        .settle("apply -f in.yaml")
        .exits(0)
        .says("2 updated")
        .says("spec.ingress, changed by kubectl-patch");
    assert_eq!(cluster.get("netpol deny")["spec"], json!({"podSelector": {}, "policyTypes": ["Ingress"]}));
    assert!(cluster.get("role none")["rules"].is_null());
    cluster.settle("apply -f in.yaml").exits(0).says("no writes");
}

#[test]
fn ignoring_a_templates_annotations_does_not_stop_a_restart() {
    let cluster = Cluster::shared(SETTLE, "ignored-token");
    let reader = workload("Deployment", "d", "", "envFrom: [{configMapRef: {name: c}}]", "").replace(
        "{name: d}",
        "{name: d, annotations: {kubesettle.dev/ignore-fields: spec.template.metadata}}",
    );
    for value in ["one", "two"] {
        cluster.write("in.yaml", config_map("c", &format!("k: {value}")) + &reader);
        cluster.settle("apply -f in.yaml").exits(0);
    }
    assert_eq!(cluster.get("deploy d")["metadata"]["annotations"]["deployment.kubernetes.io/revision"], "2");
}
