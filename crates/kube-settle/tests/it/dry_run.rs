//! Input that the server would refuse changes nothing, and all its errors come in one report.

use settle_testbed::{Cluster, eventually, manifests::*, webhook::Webhook};

use crate::SETTLE;

const APPLY: &str = "apply -f in.yaml --name app";

fn versions(cluster: &Cluster) -> String {
    cluster.kubectl("get configmaps,secrets,services -o jsonpath={.items[*].metadata.resourceVersion}")
}

#[test]
fn every_refusal_is_reported_and_nothing_is_written() {
    let cluster = Cluster::shared(SETTLE, "whole");
    let web = |container: &str| workload("Deployment", "web", "replicas: 0", container, "");
    cluster.write("in.yaml", config_map("c", "release: '1'") + &web("") + &deployment("fixed", ""));
    cluster.settle(APPLY).exits(0);
    let before = versions(&cluster);

    let input = [
        config_map("c", "release: '2'"),
        config_map("added", ""),
        web("terminationMessagePolicy: Never"),
        deployment("fixed", "").replace("app: fixed", "app: other"),
        object("v1", "Service", "s", "spec: {ports: [{port: 99999}]}"),
    ];
    cluster.write("in.yaml", input.concat());
    cluster
        .settle(APPLY)
        .exits(1)
        .says("3 objects would be refused; nothing was applied")
        .says("terminationMessagePolicy")
        .says("spec.selector cannot be changed in place")
        .says("99999");
    assert_eq!(versions(&cluster), before);
}

#[test]
fn an_object_whose_crd_or_namespace_is_still_to_come_is_checked_by_its_schema() {
    let cluster = Cluster::shared(SETTLE, "to-come");
    let schema = "properties: {spec: {type: object, properties: {size: {type: integer, minimum: 1}}}}";
    let input = |size: &str, key: &str| {
        [
            object("v1", "Namespace", "to-come-later", ""),
            config_map("c, namespace: to-come-later", &format!("'{key}': v")),
            widget_crd("to-come.test", "Namespaced", "")
                .replace("x-kubernetes-preserve-unknown-fields: true", schema),
            widget("to-come.test", "w", size),
        ]
        .concat()
    };
    cluster.write("in.yaml", input("size: 0", "not a key"));
    cluster.settle(APPLY).exits(1).says("2 objects would be refused").says("spec.size must be at least 1");
    assert!(!cluster.has("namespace/to-come-later crd/widgets.to-come.test configmap/settle-set-app"));
    cluster.write("in.yaml", input("size: 1", "key"));
    cluster.settle(APPLY).exits(0);
}

#[test]
fn a_denial_by_a_webhook_comes_before_any_write() {
    let cluster = Cluster::shared(SETTLE, "gatekeeper");
    let server = Webhook::down();
    server.listen();
    let hook =
        webhook("Validating", "gatekeeper", "gatekeeper", &server.client_config("validate"), "secrets", "");
    cluster.write("in.yaml", hook.clone() + &config_map("c", "release: '1'"));
    cluster.settle(APPLY).exits(0);
    let before = versions(&cluster);
    cluster.write(
        "in.yaml",
        [hook, config_map("c", "release: '2'"), config_map("added", ""), secret("denied", "")].concat(),
    );
    cluster.settle(APPLY).exits(1).says("not under that name");
    assert_eq!(versions(&cluster), before);
}

#[test]
fn a_refusal_that_the_run_itself_lifts_does_not_stop_it() {
    let cluster = Cluster::shared(SETTLE, "lifted");
    let quota =
        |limit: u8| object("v1", "ResourceQuota", "q", &format!("spec: {{hard: {{secrets: {limit}}}}}"));
    cluster.write("in.yaml", quota(0));
    cluster.settle(APPLY).exits(0);
    cluster.kubectl("wait resourcequota/q --for jsonpath={.status.used.secrets}=0");
    cluster.write("in.yaml", quota(0) + &config_map("c", "") + &secret("s", ""));
    cluster.settle(APPLY).exits(1).says("exceeded quota");
    assert!(!cluster.has("configmap c"));
    cluster.write("in.yaml", quota(1) + &secret("s", ""));
    cluster.settle(APPLY).exits(0);
}

#[test]
fn a_broken_kubeconfig_in_a_pod_is_an_error_and_the_pods_own_cluster_is_left_alone() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "ci-job") else { return };
    cluster.import_image("example.test/settle:1", SETTLE.as_ref());
    let rules = "[{apiGroups: [''], resources: [configmaps], verbs: ['*']}]";
    let runner =
        workload("Deployment", "runner", "", "command: [sleep, '999']", "serviceAccountName: runner");
    cluster.write("in.yaml", account("runner", "ci-job", rules) + &runner.replace("tools:1", "settle:1"));
    cluster.settle("apply -f in.yaml").exits(0);
    let apply = |name: &str, setup: &str| {
        let manifest = config_map(name, "");
        cluster.exec("deployment/runner", &format!("{setup}; echo '{manifest}' | settle apply -f -"))
    };
    apply("own", ":").exits(0);
    for (name, text) in
        [("cut-short", "clusters: [{name"), ("no-context", "{current-context: gone, contexts: []}")]
    {
        apply(name, &format!("echo '{text}' >/tmp/config; export KUBECONFIG=/tmp/config")).exits(2);
    }
    assert!(cluster.has("configmap own") && !cluster.has("configmap cut-short no-context"));
}

#[test]
fn a_service_is_put_back_if_the_one_that_is_to_replace_it_cannot_get_its_address() {
    let cluster = Cluster::shared(SETTLE, "put-back");
    let write = |address: &str| {
        let spec = format!("spec: {{clusterIP: {address}, ports: [{{port: 80}}]}}");
        cluster.write(
            "in.yaml",
            object("v1", "Service", "s, annotations: {kubesettle.dev/recreate: 'true'}", &spec),
        );
    };
    write("None");
    cluster.settle(APPLY).exits(0);
    let before = cluster.get("service s")["spec"].take();
    write(&cluster.kubectl("get service kubernetes -n default -o jsonpath={.spec.clusterIP}"));
    cluster.settle(APPLY).exits(1).says("the old Service was put back").says("already allocated");
    assert_eq!(cluster.get("service s")["spec"], before);
    write("None");
    cluster.settle(APPLY).exits(0).says("no writes");
}

#[test]
fn a_policy_does_not_stop_the_run_that_changes_its_parameter_or_prunes_its_binding() {
    let cluster = Cluster::shared(SETTLE, "policed");
    let admission = "admissionregistration.k8s.io/v1";
    let policy = "spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, \
        matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [secrets]}]}, \
        validations: [{expression: 'object.metadata.name == params.data.allowed'}]}";
    let binding = "spec: {policyName: policed, validationActions: [Deny], \
        paramRef: {name: names, namespace: policed, parameterNotFoundAction: Allow}, \
        matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: policed}}}}";
    let binding = object(admission, "ValidatingAdmissionPolicyBinding", "policed", binding);
    cluster.put(&object(admission, "ValidatingAdmissionPolicy", "policed", policy));
    cluster.write("in.yaml", config_map("names", "allowed: a") + &binding);
    cluster.settle(APPLY).exits(0);
    eventually("the policy is in force", || {
        cluster
            .try_kubectl("create secret generic b --dry-run=server")
            .stderr
            .contains("denied")
            .then_some(())
    });

    cluster.write("in.yaml", config_map("names", "allowed: b") + &binding + &secret("b", ""));
    cluster.settle(APPLY).exits(0);
    cluster.write("in.yaml", config_map("names", "allowed: b") + &secret("c", ""));
    cluster.settle(APPLY).exits(1).says("nothing was applied");
    cluster.settle(&format!("{APPLY} --prune")).exits(0).says("goes first, since secret/c needs its removal");
    assert!(cluster.has("secret c"));
}
