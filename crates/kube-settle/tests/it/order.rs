//! Objects go in when their prerequisites hold, and not before.

use settle_testbed::{Cluster, eventually, manifests::*};

use crate::SETTLE;

#[test]
fn resources_follow_their_definition_and_namespace_at_once() {
    let cluster = Cluster::shared(SETTLE, "definitions");
    let groups: Vec<String> = (0..8).map(|index| format!("g{index}.order.test")).collect();
    let pair =
        |group: &String| widget(group, "w, namespace: made-later", "") + &widget_crd(group, "Namespaced", "");
    cluster.write(
        "in.yaml",
        groups.iter().map(pair).collect::<String>() + &object("v1", "Namespace", "made-later", ""),
    );
    assert_eq!(cluster.settle("apply -f in.yaml --no-wait -o json").exits(0).summary()["created"], 17);
    assert!(groups.iter().all(|group| cluster.has(&format!("widgets.{group} w -n made-later"))));
}

#[test]
fn a_kind_that_appears_during_the_run_is_found_and_placed() {
    let cluster = Cluster::shared(SETTLE, "late-kind");
    cluster.write("in.yaml", widget("late.test", "w", "") + &config_map("free", ""));
    let mut apply = cluster.start("apply -f in.yaml --name late");
    apply.until_it_says("does not serve the kind Widget in late.test/v1");
    assert!(cluster.has("configmap free"));
    cluster.put(&widget_crd("late.test", "Cluster", ""));
    apply.finish().exits(0);
    assert!(cluster.has("widgets.late.test w"));

    let inventory = cluster.get("configmap settle-set-late");
    cluster.settle("apply -f in.yaml --name late").exits(0).says("no writes").never_says("warning");
    assert_eq!(cluster.get("configmap settle-set-late"), inventory);
}

#[test]
fn a_kind_that_never_appears_is_named_with_its_file() {
    let cluster = Cluster::shared(SETTLE, "no-kind");
    cluster.write("in.yaml", config_map("c", "") + &widget("never.test", "w", ""));
    let outcome = cluster.settle("apply -f in.yaml").exits(1);
    outcome
        .says("widget/w in no-kind (in.yaml:4): the cluster does not serve the kind Widget in never.test/v1");
}

#[test]
fn a_deployment_installs_the_definition_of_a_resource_in_the_same_input() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "operator") else { return };
    let crd = widget_crd("operator.test", "Namespaced", "");
    let script = "command: [sh, -c, 'until kubectl apply -f /crd/crd.yaml; do sleep 1; done; sleep 9999'], \
                  volumeMounts: [{name: crd, mountPath: /crd}]";
    let grant = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, \
                 subjects: [{kind: ServiceAccount, name: op, namespace: operator}]";
    let input = [
        widget("operator.test", "w", "size: 3"),
        workload(
            "Deployment",
            "op",
            "",
            script,
            "serviceAccountName: op, volumes: [{name: crd, configMap: {name: crd}}]",
        ),
        config_map("crd", &format!("crd.yaml: {}", serde_json::json!(crd))),
        object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "op", grant),
        object("v1", "ServiceAccount", "op", ""),
    ];
    cluster.write("in.yaml", input.concat());
    cluster.settle("apply -f in.yaml").exits(0).never_says("simulated");
    assert_eq!(cluster.get("widgets.operator.test w")["spec"]["size"], 3);
}

#[test]
fn a_dead_api_service_holds_up_only_its_own_objects() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.put(&dead_api_service("dead.test"));
    eventually("discovery knows", || cluster.kubectl("get --raw /apis").contains("dead.test").then_some(()));
    cluster.write("fine.yaml", deployment("fine", ""));
    cluster.settle("apply -f fine.yaml").exits(0);
    cluster.write("stuck.yaml", widget("dead.test", "w", ""));
    cluster.start("apply -f stuck.yaml").until_it_says("the APIService for dead.test/v1 does not answer");
}

#[test]
fn a_bare_pod_outlasts_a_missing_default_service_account() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let pod = object("v1", "Pod", "p, namespace: new", &format!("spec: {}", pod_spec("", "")));
    cluster.write("in.yaml", pod + &object("v1", "Namespace", "new", ""));
    cluster.signal("test", "controllers", "STOP");
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("error looking up service account");
    cluster.signal("test", "controllers", "CONT");
    apply.finish().exits(0);
    assert_eq!(cluster.get("pod p -n new")["status"]["phase"], "Running");
}

#[test]
fn declared_order_holds_back_only_dependants_even_without_the_final_wait() {
    let cluster = Cluster::shared(SETTLE, "declared");
    let after =
        "after, annotations: {config.kubernetes.io/depends-on: apps/namespaces/declared/Deployment/first}";
    let wave = "wave, annotations: {argocd.argoproj.io/sync-wave: '1'}";
    cluster.write(
        "in.yaml",
        [config_map(after, ""), config_map(wave, ""), deployment("first", &gate("declared"))].concat(),
    );
    let mut apply = cluster.start("apply -f in.yaml --no-wait");
    apply.until_it_says("0 of 1 pods ready");
    assert!(!cluster.has("configmap after wave"));
    cluster.kubectl("label node node-1 gate-declared=open");
    apply.finish().exits(0);
    assert!(cluster.has("configmap after") && cluster.has("configmap wave"));
}

#[test]
fn an_admission_policy_is_in_force_for_the_rest_of_its_input() {
    let cluster = Cluster::shared(SETTLE, "policy");
    let policy = "spec: {matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], \
                  resources: [configmaps], resourceNames: [banned]}]}, validations: [{expression: 'false', message: not allowed}]}";
    let admission = "admissionregistration.k8s.io/v1";
    let input = [
        config_map("banned", ""),
        object(
            admission,
            "ValidatingAdmissionPolicyBinding",
            "ban",
            "spec: {policyName: ban, validationActions: [Deny]}",
        ),
        object(admission, "ValidatingAdmissionPolicy", "ban", policy),
    ];
    cluster.write("in.yaml", input.concat());
    cluster.settle("apply -f in.yaml").exits(1).says("not allowed");
    assert!(!cluster.has("configmap banned"));
}
