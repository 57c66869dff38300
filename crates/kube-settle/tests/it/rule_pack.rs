//! Rules of the pack, on stand-ins for the projects' CRDs. The tests write each status as the project's controller does.

use serde_json::{Value, json};
use settle_testbed::{Cluster, manifests::*};

use crate::SETTLE;

fn define(cluster: &Cluster, api_version: &str, kind: &str) {
    cluster.put(&stand_in_crd(api_version, kind, "Namespaced"));
    cluster.kubectl("wait -f put.yaml --for condition=Established --timeout 1m");
}

fn true_condition(name: &str, reason: &str) -> Value {
    json!([{"type": name, "status": "True", "reason": reason}])
}

#[test]
fn a_subscription_is_ready_once_its_version_has_succeeded() {
    const OLM: &str = "operators.coreos.com/v1alpha1";
    let cluster = Cluster::shared(SETTLE, "subscription");
    define(&cluster, OLM, "Subscription");
    define(&cluster, OLM, "ClusterServiceVersion");
    cluster
        .put(&(object(OLM, "Subscription", "db", "") + &object(OLM, "ClusterServiceVersion", "db.v1", "")));
    let set_status = |latest: &str, conditions: Value| {
        let status = json!({"installedCSV": "db.v1", "currentCSV": latest, "conditions": conditions});
        cluster.set_status("subscription db", &status);
    };
    let status = || cluster.settle("status subscription/db");

    set_status("db.v1", json!([{"type": "CatalogSourcesUnhealthy", "status": "False"}]));
    cluster.set_status(
        "clusterserviceversion db.v1",
        &json!({"phase": "Installing", "message": "no pod is up"}),
    );
    let mut wait = cluster.start("wait subscription/db");
    wait.until_it_says("clusterserviceversion/db.v1 is Installing: no pod is up");
    cluster.set_status("clusterserviceversion db.v1", &json!({"phase": "Succeeded"}));
    wait.finish().exits(0).says("db.v1 has succeeded");

    for (latest, name, reason, code) in [
        ("db.v1", "InstallPlanMissing", "ReferencedInstallPlanNotFound", 0),
        ("db.v2", "InstallPlanPending", "Installing", 3),
        ("db.v2", "InstallPlanFailed", "InstallComponentFailed", 3),
        ("db.v2", "InstallPlanPending", "RequiresApproval", 0),
    ] {
        set_status(latest, true_condition(name, reason));
        status().exits(code).never_says("unverified");
    }

    let rules =
        "[{apiGroups: [operators.coreos.com], resources: [subscriptions], verbs: [get, list, watch]}]";
    cluster.kubeconfig_with_role("viewer", rules);
    cluster.settle("status subscription/db --kubeconfig viewer").exits(0).says("unverified");
    cluster.kubectl("delete clusterserviceversion db.v1");
    status().exits(3).says("db.v1 does not exist");
}

#[test]
fn a_helm_chart_of_k3s_is_judged_by_its_job() {
    const K3S: &str = "helm.cattle.io/v1";
    let cluster = Cluster::shared(SETTLE, "helm-chart");
    define(&cluster, K3S, "HelmChart");
    let chart =
        |name: &str, version: &str| object(K3S, "HelmChart", name, &format!("spec: {{version: {version}}}"));
    for name in ["good", "bad", "gone"] {
        cluster.put(&chart(name, "v1"));
        let status =
            json!({"jobName": format!("install-{name}"), "conditions": true_condition("JobCreated", "")});
        cluster.set_status(&format!("helmchart {name}"), &status);
    }
    let gone = cluster.start("wait helmchart/gone");
    cluster.put(&job("install-good", "", "env: [{name: VERSION, value: v1}]", &gate("helm-chart")));
    cluster.put(&job("install-bad", "activeDeadlineSeconds: 1", "", &gate("never")));

    let mut good = cluster.start("wait helmchart/good");
    good.until_it_says("job/install-good: 0 of 1 pods completed");
    cluster.kubectl("label node node-1 gate-helm-chart=open");
    good.finish().exits(0).says("job/install-good: completed");
    cluster.settle("wait helmchart/bad").exits(1).says("job/install-bad: DeadlineExceeded");

    cluster.put(&chart("good", "v2"));
    cluster.settle("status helmchart/good").exits(3).says("job/install-good has yet to be replaced");
    gone.finish().exits(0).says("unverified").says("job/install-gone is gone");
}

#[test]
fn a_hibernated_database_is_ready_only_while_it_is_meant_to_sleep() {
    const DATABASE: &str = "clusters.postgresql.cnpg.io/db";
    let cluster = Cluster::shared(SETTLE, "hibernation");
    define(&cluster, "postgresql.cnpg.io/v1", "Cluster");
    let metadata = "db, annotations: {cnpg.io/hibernation: 'on'}";
    cluster.put(&object("postgresql.cnpg.io/v1", "Cluster", metadata, "spec: {instances: 3}"));
    let status = || cluster.settle(&format!("status {DATABASE}"));

    cluster.set_status(DATABASE, &json!({"phase": "Cluster in healthy state", "readyInstances": 3}));
    status().exits(3).says("hibernation, which is not complete");
    let conditions = true_condition("cnpg.io/hibernation", "Hibernated");
    cluster.set_status(DATABASE, &json!({"readyInstances": null, "conditions": conditions}));
    status().exits(0).says("hibernated, as its annotation asks");
    cluster.kubectl(&format!("annotate {DATABASE} cnpg.io/hibernation=off --overwrite"));
    status().exits(3).says("0 of 3 instances ready");
}
