//! A user who has rights in one namespace and nowhere else.

use serde_json::json;
use settle_core::Json;
use settle_testbed::{Cluster, eventually, manifests::*};

use crate::{
    SETTLE,
    plugins::{plugin_calls, use_plugin},
};

/// Makes the service account `user`, with a built-in role in the test's namespace, and its kubeconfig of the same name.
fn user_with(role: &str, namespace: &str) -> Cluster {
    let cluster = Cluster::shared(SETTLE, namespace);
    cluster.kubeconfig_with_role("user", "[]");
    cluster.kubectl(&format!(
        "create rolebinding built-in --clusterrole {role} --serviceaccount {namespace}:user"
    ));
    until_user_may(&cluster, "list configmaps");
    cluster
}

fn until_user_may(cluster: &Cluster, action: &str) {
    let can_i = format!("auth can-i {action} --kubeconfig user");
    eventually("the role has effect", || cluster.try_kubectl(&can_i).code.filter(|code| *code == 0));
}

fn write_chart(cluster: &Cluster) {
    cluster.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    let reads_config = "envFrom: [{configMapRef: {name: app}}, {secretRef: {name: app}}]";
    let templates = [
        config_map("app", "message: '{{ .Values.message }}'"),
        secret("app", "password: '{{ .Values.message }}-password'"),
        workload("Deployment", "app", "", reads_config, ""),
    ];
    cluster.write("chart/templates/all.yaml", templates.concat());
    cluster.use_helm(&settle_testbed::tools::HELM);
}

#[test]
fn a_whole_life_of_a_chart_through_a_plugin_whose_token_expires_every_five_seconds() {
    let cluster = user_with("edit", "tenant-life");
    write_chart(&cluster);
    // Each token is bound to a Secret of its own, and dies with it. The plugin deletes those that have expired.
    cluster.write(
        "bin/admin",
        format!(
            "#!/bin/sh\nexec {} --kubeconfig {} \"$@\"\n",
            kubectl_path(),
            cluster.kubeconfig().display()
        ),
    );
    cluster.shell("chmod +x bin/admin");
    use_plugin(
        &cluster,
        r#"now=$(date +%s); session=session-$$
        for file in session-*; do
          if [ -e "$file" ] && [ "$(cat "$file")" -le "$now" ]; then admin delete secret "$file" >/dev/null; rm "$file"; fi
        done
        admin create secret generic $session >/dev/null
        token=$(admin create token user --bound-object-kind Secret --bound-object-name $session)
        end=$(($(date +%s) + 5)); echo $end >$session
        echo "{\"status\": {\"token\": \"$token\", \"expirationTimestamp\": \"$(date -u -d @$end +%FT%TZ)\"}}""#,
    );
    let message = || cluster.get("configmap app")["data"]["message"].clone();
    let up = |message: &str, flags: &str| {
        cluster.addons("app", &format!("{{name: app, namespace: tenant-life, helm: {{chart: ./chart, values: {{message: {message}}}}}}}"));
        cluster.settle(&format!("up -f app.yaml --kubeconfig user {flags}")).exits(0)
    };

    up("first", "--stable-for 11s")
        .says("the inventory goes in tenant-life")
        .says("only the addons are checked")
        .never_says("warning");
    assert!(plugin_calls(&cluster) >= 3);
    assert_eq!(message(), "first");
    up("second", "").never_says("warning");
    assert_eq!(message(), "second");
    cluster.settle("plan -f app.yaml --kubeconfig user --exit-code").exits(0);
    cluster.settle("wait -f app.yaml --kubeconfig user").exits(0);
    // An administrator finds the same inventory.
    cluster.settle("plan -f app.yaml --exit-code").exits(0);

    cluster.settle("history -f app.yaml --kubeconfig user").exits(0).says("tenant-life:user");
    cluster.settle("rollback -f app.yaml --kubeconfig user --yes").exits(0);
    assert_eq!(message(), "first");
    cluster.helm("history app -n tenant-life").exits(0).says("Rollback to 1");
    cluster.settle("down -f app.yaml --kubeconfig user --yes").exits(0);
    assert!(!cluster.has("configmap app settle-cluster-app") && !cluster.has("deployment,lease"));
    assert!(!cluster.kubectl("get secrets").contains("app"));
}

fn kubectl_path() -> String {
    settle_testbed::tools::install(&settle_testbed::tools::CLIENT).join("kubectl").display().to_string()
}

#[test]
fn missing_rights_are_named_together_as_roles_that_are_enough() {
    let cluster = user_with("view", "tenant-rights");
    write_chart(&cluster);
    cluster.write(
        "chart/templates/class.yaml",
        object("scheduling.k8s.io/v1", "PriorityClass", "tenant-rights", "value: 1"),
    );
    let apply = "apply --chart ./chart --name app --set-value message=hello --kubeconfig user";
    let refusal = cluster.settle(apply).exits(1).says("system:serviceaccount:tenant-rights:user lacks");
    assert!(!cluster.has("configmap app") && !cluster.has("secrets,leases"));

    let roles: Vec<&str> = refusal.error().lines().filter_map(|line| line.strip_prefix("  ")).collect();
    cluster.write("roles.yaml", roles.join("\n"));
    cluster.kubectl("apply -f roles.yaml");
    let roles = cluster.get("-f roles.yaml")["items"].take();
    assert_eq!(roles[0]["rules"][0]["resources"], json!(["priorityclasses"]));
    for role in roles.as_array().unwrap() {
        let (kind, name) = (role["kind"].text().to_lowercase(), role.name());
        cluster.kubectl(&format!(
            "create {kind}binding tenant-rights --{kind} {name} --serviceaccount tenant-rights:user"
        ));
    }
    until_user_may(&cluster, "create priorityclasses");
    until_user_may(&cluster, "create secrets");
    cluster.settle(apply).exits(0);

    cluster
        .settle("delete --name app --kubeconfig user --yes")
        .exits(1)
        .says("resources: [deployments], verbs: [delete]")
        .never_says(roles[1].name());
    assert!(cluster.has("configmap app"));
}

#[test]
fn only_the_rights_for_what_changes_are_needed() {
    let cluster = Cluster::shared(SETTLE, "tenant-narrow");
    let rules = "[{apiGroups: [''], resources: [services, configmaps], verbs: [get, list, watch]},
                  {apiGroups: [''], resources: [configmaps], resourceNames: [own], verbs: [patch]}]";
    cluster.kubeconfig_with_role("user", rules);
    let write = |value: &str| {
        let service =
            object("v1", "Service", "fixed", "spec: {type: ExternalName, externalName: example.test}");
        cluster.write("in.yaml", service + &config_map("own", &format!("key: {value}")))
    };
    write("first");
    cluster.settle("apply -f in.yaml").exits(0);
    until_user_may(&cluster, "list services");
    write("second");
    cluster.settle("apply -f in.yaml --kubeconfig user").exits(0);
    assert_eq!(cluster.get("configmap own")["data"]["key"], "second");
}

#[test]
fn a_role_that_grants_more_than_its_author_has_stops_the_run_before_any_write() {
    let cluster = user_with("admin", "tenant-escalation");
    let role = |name: &str, resource: &str| {
        let rules = format!("rules: [{{apiGroups: [''], resources: [{resource}], verbs: [create]}}]");
        object("rbac.authorization.k8s.io/v1", "Role", name, &rules)
    };
    cluster.write(
        "in.yaml",
        config_map("first", "") + &role("modest", "configmaps") + &role("greedy", "resourcequotas"),
    );
    cluster.settle("apply -f in.yaml --kubeconfig user").exits(1).says("role/greedy").says("resourcequotas");
    assert!(!cluster.has("configmap first") && !cluster.has("role modest"));
}

#[test]
fn a_user_without_leases_is_told_and_goes_on() {
    let cluster = Cluster::shared(SETTLE, "tenant-no-lease");
    cluster
        .kubeconfig_with_role("user", "[{apiGroups: [''], resources: [configmaps, secrets], verbs: ['*']}]");
    until_user_may(&cluster, "create secrets");
    cluster.write("in.yaml", config_map("one", ""));
    cluster.settle("apply -f in.yaml --name app --kubeconfig user").exits(0).says("may not take a lease");
    assert!(cluster.has("configmap one"));
    cluster.settle("delete --name app --kubeconfig user --yes").exits(0);
    assert!(!cluster.has("configmap one"));
}

#[test]
fn the_file_says_where_the_inventory_is_and_an_earlier_one_is_still_found() {
    let cluster = Cluster::shared(SETTLE, "records");
    let file = |field: &str, names: &[&str]| {
        cluster.write("in.yaml", names.iter().map(|name| config_map(name, "")).collect::<String>());
        let addons = "[{name: a, namespace: records, manifests: [in.yaml]}]";
        cluster.cluster_file(
            "records",
            &format!("{{provider: {{existing: {{}}}}, ready: {{stableFor: 0}}, addons: {addons}, {field}}}"),
        );
    };
    let is_in = |namespace: &str| cluster.has(&format!("configmap settle-cluster-records -n {namespace}"));
    file("", &["one", "two"]);
    cluster.settle("up -f records.yaml").exits(0);
    assert!(is_in("kube-system"));

    file("inventoryNamespace: records-own", &["one"]);
    cluster.settle("up -f records.yaml").exits(0).says("the inventory is in kube-system already");
    assert!(!cluster.has("configmap two") && !is_in("records-own"));

    cluster.settle("forget -f records.yaml a").exits(0);
    cluster.settle("up -f records.yaml").exits(0).never_says("already");
    assert!(is_in("records-own"));
    cluster.settle("down -f records.yaml --yes").exits(0);
    assert!(!is_in("records-own"));
}

#[test]
fn a_cluster_that_lets_nobody_write_in_kube_system_gets_the_inventory_elsewhere() {
    let cluster = Cluster::shared(SETTLE, "autopilot");
    let admission = "admissionregistration.k8s.io/v1";
    let rule = "{apiGroups: ['*'], apiVersions: ['*'], operations: [CREATE], resources: [configmaps, secrets, leases]}";
    let check = "object.metadata.namespace != 'kube-system' || !object.metadata.name.endsWith('-autopilot')";
    let policy = format!(
        "spec: {{matchConstraints: {{resourceRules: [{rule}]}}, validations: [{{expression: \"{check}\", reason: Forbidden}}]}}"
    );
    cluster.put(&object(admission, "ValidatingAdmissionPolicy", "autopilot", &policy));
    cluster.put(&object(
        admission,
        "ValidatingAdmissionPolicyBinding",
        "autopilot",
        "spec: {policyName: autopilot, validationActions: [Deny]}",
    ));
    let attempt = "create configmap try-autopilot -n kube-system --dry-run=server";
    eventually("the policy is in force", || cluster.try_kubectl(attempt).code.filter(|code| *code == 1));

    cluster.write("in.yaml", config_map("one", ""));
    let spec = "provider: {existing: {}}, ready: {stableFor: 0}, addons: [{name: a, namespace: autopilot, manifests: [in.yaml]}]";
    cluster.cluster_file("autopilot", &format!("{{{spec}, inventoryNamespace: kube-system}}"));
    cluster.settle("up -f autopilot.yaml").exits(1).says("`spec.inventoryNamespace` names");
    assert!(!cluster.has("configmap one"));
    cluster.cluster_file("autopilot", &format!("{{{spec}}}"));
    cluster.settle("up -f autopilot.yaml").exits(0);
    assert!(cluster.has("configmap one") && cluster.has("configmap settle-cluster-autopilot"));
    cluster.kubectl("delete validatingadmissionpolicybinding,validatingadmissionpolicy autopilot");
}

#[test]
fn an_inventory_that_the_user_cannot_see_is_not_taken_for_none() {
    let cluster = user_with("edit", "tenant-unseen");
    cluster.write("in.yaml", config_map("one", ""));
    cluster.addons("unseen", "{name: a, namespace: tenant-unseen, manifests: [in.yaml]}");
    cluster.settle("up -f unseen.yaml").exits(0);
    for command in ["up", "status", "down --yes"] {
        let outcome = cluster.settle(&format!("{command} -f unseen.yaml --kubeconfig user"));
        outcome.exits(1).says("recorded in kube-system, which this user may not read");
    }
    assert!(cluster.has("configmap one") && !cluster.has("configmap settle-cluster-unseen"));

    cluster.settle("forget -f unseen.yaml a").exits(0);
    cluster.settle("up -f unseen.yaml --kubeconfig user").exits(0);
    cluster.settle("down -f unseen.yaml --yes").exits(0);
    assert!(!cluster.has("configmap one"));
}
