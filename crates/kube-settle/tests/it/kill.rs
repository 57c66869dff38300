//! `kill -9` at seeded points of an install, an upgrade and a prune.

use serde_json::{Value, json};
use settle_testbed::{Cluster, Fault, Proxy, eventually, manifests::*, rounds};

use crate::SETTLE;

/// Version 2 changes config and a Job, drops some objects and adds others. Version 0 is a part of it.
fn input(version: u8, namespace: &str) -> String {
    let value = if version == 1 { "one" } else { "two" };
    let mut objects = vec![
        secret("login", &format!("password: {value}")),
        workload("Deployment", "app", "", "envFrom: [{secretRef: {name: login}}]", ""),
        job("migrate", "", &format!("args: [{value}]"), ""),
    ];
    if version > 0 {
        let role = object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            &format!("{namespace}-{value}, labels: {{of: {namespace}}}"),
            "",
        );
        let service = object("v1", "Service", value, "spec: {clusterIP: None}");
        objects.extend([
            config_map(value, ""),
            config_map("both", &format!("a: {value}")),
            deployment(value, ""),
            service,
            role,
        ]);
    }
    objects.concat()
}

/// What there is, without what differs from one namespace or moment to the next.
fn state(cluster: &Cluster, namespace: &str) -> String {
    let objects = cluster.get(&format!("configmaps,secrets,services,deployments,jobs,leases -n {namespace}"))
        ["items"]
        .take();
    let essence = |object: &Value| {
        let data = if object["type"] == "kubesettle.dev/digest-key" { &Value::Null } else { &object["data"] };
        let container = &object["spec"]["template"]["spec"]["containers"];
        format!("{}\n", json!([object["kind"], object["metadata"]["name"], data, container]))
    };
    let objects: String = objects
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| object["metadata"]["name"] != "kube-root-ca.crt")
        .filter(|object| object["type"] != "kubesettle.dev/revision")
        .map(essence)
        .collect();
    (objects + &cluster.kubectl(&format!("get clusterroles -l of={namespace} -o name")))
        .replace(namespace, "NS")
}

#[test]
fn the_next_run_leaves_what_an_undisturbed_one_would() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    let start = |version: u8, namespace: &str, flags: &str| {
        cluster.write("in.yaml", input(version, namespace));
        cluster.start(&format!("apply -f in.yaml --name app --prune -n {namespace} {flags}"))
    };
    let prepare = |namespace: &str| {
        cluster.put(
            &(object("v1", "Namespace", namespace, "")
                + &config_map(&format!("foreign, namespace: {namespace}"), "")),
        );
    };
    let expected = [0, 1, 2].map(|version| {
        let namespace = format!("calm-{version}");
        prepare(&namespace);
        start(version, &namespace, "").finish().exits(0);
        state(&cluster, &namespace)
    });

    let (mut random, mut kills) = (fastrand::Rng::with_seed(1), 0);
    for round in 0.. {
        if kills == rounds(6) {
            break;
        }
        let (namespace, version, is_smaller, writes) =
            (format!("killed-{round}"), random.u8(1..=2), random.bool(), random.usize(1..=20));
        prepare(&namespace);
        if version == 2 {
            start(1, &namespace, "").finish().exits(0);
        }
        proxy.inject(Fault::WritesLeft(writes));
        let mut run = start(version, &namespace, "--kubeconfig proxied");
        eventually("it has got that far", || (proxy.victims() > 0 || !run.is_running()).then_some(()));
        kills += usize::from(run.is_running());
        drop(run);

        let last = if is_smaller { 0 } else { version };
        let outcome = start(last, &namespace, "").finish().exits(0);
        assert_eq!(
            state(&cluster, &namespace),
            expected[usize::from(last)],
            "version {version}, write {writes}, then {last}\n{outcome}"
        );
        let revision = cluster.get(&format!("deployment app -n {namespace}"))["metadata"]["annotations"]["deployment.kubernetes.io/revision"].take();
        assert!(version == 1 || revision == "2", "the new password must reach the pods once: {revision}");
        cluster.kubectl(&format!("delete namespace {namespace} --wait=false"));
    }
}
