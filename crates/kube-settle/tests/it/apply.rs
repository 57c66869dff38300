//! Writing only what differs, and waiting until it is ready.

use serde_json::json;
use settle_testbed::{Cluster, manifests::*};

use crate::SETTLE;

#[test]
fn values_that_the_server_rewrites_are_not_written_again() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let container = "resources: {limits: {cpu: 0.5, memory: 1024Mi}}, stdin: false, args: [], securityContext: null, \
                     ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}], \
                     env: [{name: A, value: ''}, {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1}}}]";
    let aggregated = "aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}]}, rules: []";
    let input = [
        workload("Deployment", "d", "strategy: {}", container, ""),
        workload("StatefulSet", "s", "replicas: 2", "", ""),
        workload("DaemonSet", "ds", "", "", ""),
        job("j", "", "", ""),
        object("v1", "Secret", "s, creationTimestamp: null", "stringData: {a: b, empty: ''}"),
        object("v1", "Service", "s, finalizers: [a.test/b]", "spec: {ports: [{port: 80}]}, status: {}"),
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "'a:b c', namespace: stray", aggregated),
        config_map("odd", r#"text: "\x7f \N \L é 😀""#),
    ];
    cluster.write("in.yaml", input.concat());
    let applies_at_start = cluster.applies();
    cluster.settle("apply -f in.yaml --name odd").exits(0).says("8 created");
    assert_eq!(cluster.get("statefulset s")["status"]["readyReplicas"], 2);
    assert_eq!(cluster.get("daemonset ds")["status"]["numberReady"], 1);
    assert_eq!(cluster.get("job j")["status"]["succeeded"], 1);
    assert_eq!(cluster.get("configmap odd")["data"]["text"], "\x7f \u{85} \u{2028} é 😀");

    let applies = cluster.applies();
    assert!(applies >= applies_at_start + 8, "the API server must count the first run's applies");
    cluster.settle("apply -f in.yaml --name odd").exits(0).says("no writes, 8 unchanged");
    assert_eq!(cluster.applies(), applies);
}

#[test]
fn drift_is_undone_and_other_peoples_fields_are_left() {
    let cluster = Cluster::shared(SETTLE, "drift");
    let input = [
        config_map("changed", "a: ours"),
        config_map("removed", "a: ours"),
        config_map("extended", "a: ours"),
        config_map("deleted", "a: ours"),
        object("v1", "Secret", "s", "stringData: {a: ours}"),
        deployment("d", ""),
        widget("drift.test", "w", "size: 1"),
        widget_crd("drift.test", "Namespaced", ""),
    ];
    cluster.write("in.yaml", input.concat());
    cluster.settle("apply -f in.yaml").exits(0);
    for change in [
        r#"patch configmap changed -p {"data":{"a":"theirs"}}"#,
        r#"patch configmap removed -p {"data":{"a":null}}"#,
        r#"patch configmap extended -p {"data":{"b":"theirs"}}"#,
        r#"patch secret s -p {"stringData":{"a":"theirs"}}"#,
        r#"patch widgets.drift.test w --type merge -p {"spec":{"size":2}}"#,
        "set image deployment/d main=theirs",
        "delete configmap deleted",
    ] {
        cluster.kubectl(change);
    }
    cluster.settle("apply -f in.yaml").exits(0).says("1 created, 5 updated, 2 unchanged");
    for name in ["changed", "removed", "deleted"] {
        assert_eq!(cluster.get(&format!("configmap {name}"))["data"], json!({"a": "ours"}));
    }
    assert_eq!(cluster.get("configmap extended")["data"], json!({"a": "ours", "b": "theirs"}));
    assert_eq!(cluster.get("secret s")["data"]["a"], "b3Vycw==");
    assert_eq!(cluster.get("widgets.drift.test w")["spec"]["size"], 1);
    assert_eq!(
        cluster.get("deployment d")["spec"]["template"]["spec"]["containers"][0]["image"],
        "example.test/tools:1"
    );
}

#[test]
fn changed_and_dropped_keys_reach_the_cluster() {
    let cluster = Cluster::shared(SETTLE, "edits");
    for (data, stored) in [
        ("a: p, b: q", json!({"a": "cA==", "b": "cQ=="})),
        ("a: p", json!({"a": "cA=="})),
        ("a: q", json!({"a": "cQ=="})),
    ] {
        cluster.write("in.yaml", object("v1", "Secret", "s", &format!("stringData: {{{data}}}")));
        cluster.settle("apply -f in.yaml").exits(0);
        assert_eq!(cluster.get("secret s")["data"], stored);
    }
}

#[test]
fn old_pods_do_not_make_a_new_template_ready() {
    let cluster = Cluster::shared(SETTLE, "rollout");
    cluster.write("in.yaml", deployment("d", ""));
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.write("in.yaml", deployment("d", &gate("rollout")));
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("2 pods are running, 1 should be");
    cluster.kubectl("label node node-1 gate-rollout=open");
    apply.finish().exits(0);
    let status = &cluster.get("deployment d")["status"];
    assert_eq!([&status["replicas"], &status["updatedReplicas"], &status["availableReplicas"]], [1, 1, 1]);
}

#[test]
fn an_object_that_was_ready_must_still_be_at_the_end() {
    let cluster = Cluster::shared(SETTLE, "together");
    cluster.kubectl("label node node-1 gate-early=open");
    cluster.write("in.yaml", deployment("early", &gate("early")) + &deployment("late", &gate("late")));
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("early in together: 1 of 1 pods ready");
    cluster.kubectl("label node node-1 gate-early-");
    cluster.kubectl("delete pod -l app=early");
    cluster.kubectl("label node node-1 gate-late=open");
    apply.until_it_says("late in together: 1 of 1 pods ready");
    cluster.kubectl("delete deployment early");
    apply.finish().exits(1).says("deployment/early in together (in.yaml:2): someone else deleted it");
}

#[test]
fn a_refusal_is_final_and_names_the_file_and_what_it_holds_back() {
    let cluster = Cluster::shared(SETTLE, "refusal");
    let reader = deployment("reader", "volumes: [{name: v, configMap: {name: typo}}]");
    cluster.write("in.yaml", reader + &object("v1", "ConfigMap", "typo", "dat: {}"));
    let outcome = cluster.settle("apply -f in.yaml").exits(1).says("configmap/typo in refusal (in.yaml:4): ");
    outcome.says(".dat: field not declared in schema").says("held back by it: deployment/reader");
    assert!(!cluster.has("deployment reader"));
}

#[test]
fn input_that_can_never_work_changes_nothing() {
    let cluster = Cluster::shared(SETTLE, "hopeless");
    for (bad, message) in [
        (object("apps/v1", "Deploymnet", "d", ""), "did you mean `Deployment`?"),
        (object("extensions/v1beta1", "Ingress", "i", ""), "serves Ingress as networking.k8s.io/v1"),
        (config_map("c, namespace: nowhere", ""), "the namespace nowhere does not exist"),
        (object("v1", "Secret", "s", "data: {a: 'hunter2!'}"), "`data.a` is not base64"),
    ] {
        cluster.write("in.yaml", config_map("good", "") + &bad);
        cluster
            .settle("apply -f in.yaml --name set")
            .exits(2)
            .says("in.yaml:4: ")
            .says(message)
            .never_says("hunter2");
        assert!(!cluster.has("configmap good settle-set-set"));
    }
}

#[test]
fn a_secret_that_the_server_quotes_is_masked() {
    let cluster = Cluster::shared(SETTLE, "quoted");
    let policy = "spec: {matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], \
                  resources: [secrets], resourceNames: [quoted]}]}, \
                  validations: [{expression: 'false', messageExpression: \"'weak: ' + string(object.data.a)\"}]}";
    let admission = "admissionregistration.k8s.io/v1";
    let input = [
        object("v1", "Secret", "quoted", "stringData: {a: hunter2}"),
        object(
            admission,
            "ValidatingAdmissionPolicyBinding",
            "quote",
            "spec: {policyName: quote, validationActions: [Deny]}",
        ),
        object(admission, "ValidatingAdmissionPolicy", "quote", policy),
    ];
    cluster.write("in.yaml", input.concat());
    cluster
        .settle("apply -f in.yaml -v -o json")
        .exits(1)
        .says("weak: ***")
        .never_says("hunter2")
        .never_says("aHVudGVyMg");
}

#[test]
fn more_watches_than_one_connection_holds_do_not_starve_writes() {
    let cluster = Cluster::shared(SETTLE, "many");
    let namespaces = ["many", "default", "kube-public", "kube-system"];
    let kind = |index: usize| {
        let group = format!("g{index}.many.test");
        let widgets = namespaces.map(|namespace| widget(&group, &format!("w, namespace: {namespace}"), ""));
        widget_crd(&group, "Namespaced", "") + &widgets.concat()
    };
    cluster.write("in.yaml", (0..26).map(kind).collect::<String>());
    cluster.settle("apply -f in.yaml").exits(0).says("130 created");
}
