//! Cluster resources, kept by `settle operator`.

use serde_json::{Value, json};
use settle_testbed::{Cluster, Fault, Operator, Proxy, azure, eventually, manifests::*};

use crate::{SETTLE, aks::Cloud};

const RESOURCE: &str = "clusters.kubesettle.dev";

fn start(flags: &str) -> (Cluster, Operator) {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let operator = Operator::start(&mut Operator::install(&cluster, flags));
    cluster.put(&Operator::tenant("default"));
    (cluster, operator)
}

/// Waits for this phase at the resource's present generation, and returns the message.
#[track_caller]
pub(crate) fn reaches(cluster: &Cluster, name: &str, phase: &str) -> String {
    eventually(&format!("{name} is {phase}"), || {
        let resource = cluster.get(&format!("{RESOURCE} {name}"));
        let status = &resource["status"];
        (status["phase"] == phase && status["observedGeneration"] == resource["metadata"]["generation"])
            .then(|| status["conditions"][0]["message"].as_str().unwrap().to_owned())
    })
}

pub(crate) fn with_spec(name: &str, spec: &str) -> String {
    object("kubesettle.dev/v1alpha1", "Cluster", name, &format!("spec: {{{spec}}}"))
}

#[test]
fn it_undoes_drift_follows_config_and_cleans_up_as_told() {
    let (cluster, operator) = start("");
    let manifests = |value: &str| {
        config_map("source", &format!("app.yaml: {}", json!(config_map("c", &format!("a: {value}")))))
    };
    let reader = workload("Deployment", "d", "", "envFrom: [{configMapRef: {name: foreign}}]", "");
    cluster.put(
        &(config_map("foreign", "k: one")
            + &Operator::resource("shop", &reader, "deletionPolicy: Delete")
                .replace("inline:", "configMap: source, inline:")),
    );
    assert!(reaches(&cluster, "shop", "Pending").contains("there is no ConfigMap source"));
    cluster.put(&manifests("one"));
    reaches(&cluster, "shop", "Ready");
    let until = |what: &str, object: &str, pointer: &str, value: &str| {
        eventually(what, || {
            (cluster.has(object) && cluster.get(object).pointer(pointer) == Some(&Value::from(value)))
                .then_some(())
        });
        reaches(&cluster, "shop", "Ready");
    };
    cluster.kubectl(r#"patch cm c -p {"data":{"a":"drifted"}}"#);
    until("the drift is undone", "cm c", "/data/a", "one");
    cluster.put(&manifests("two"));
    until("the new manifest is applied", "cm c", "/data/a", "two");
    cluster.put(&config_map("foreign", "k: two"));
    until(
        "the workload is rolled",
        "deploy d",
        "/metadata/annotations/deployment.kubernetes.io~1revision",
        "2",
    );

    assert!(cluster.kubectl(&format!("get {RESOURCE}")).contains("shop   Ready   True"));
    assert!(
        cluster
            .kubectl("get events --field-selector involvedObject.name=shop,reason=Degraded")
            .contains("configmap/c in default: differs")
    );
    eventually("the metrics count it", || {
        operator.get("/metrics").contains("settle_clusters{phase=\"Ready\"} 1").then_some(())
    });
    assert!(["/healthz", "/readyz"].iter().all(|path| operator.get(path).starts_with("HTTP/1.1 200")));

    drop(operator);
    cluster.kubectl("cordon node-1");
    cluster.kubectl("delete deployment d");
    let _successor =
        Operator::start(&mut cluster.command("operator --kubeconfig operator --listen 127.0.0.1:0"));
    eventually("it is put back", || cluster.has("deployment d").then_some(()));
    assert_eq!(cluster.get(&format!("{RESOURCE} shop"))["status"]["phase"], "Degraded");
    cluster.kubectl("uncordon node-1");

    cluster.put(&Operator::resource("orphan", &config_map("stays", ""), ""));
    reaches(&cluster, "orphan", "Ready");
    cluster.kubectl(&format!("delete {RESOURCE} shop orphan --timeout 2m"));
    assert!(!cluster.has("deploy/d cm/c") && cluster.has("cm stays"));
}

#[test]
fn a_resource_that_cannot_be_decoded_holds_up_no_other() {
    let (cluster, _operator) = start("");
    let deep = format!("{}{}", "[".repeat(150), "]".repeat(150));
    let addons = format!("addons: [{{name: a, inline: [{{deep: {deep}}}]}}]");
    cluster.put(&with_spec("deep", &format!("provider: {{existing: {{serviceAccount: tenant}}}}, {addons}")));
    cluster.put(&Operator::resource("plain", &config_map("c", ""), ""));
    reaches(&cluster, "plain", "Ready");

    cluster.put(&Operator::resource("deep", &config_map("mended", ""), ""));
    reaches(&cluster, "deep", "Ready");
}

#[test]
fn drift_is_not_blamed_on_an_object_that_has_yet_to_be_listed() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    Operator::install(&cluster, "");
    let _operator =
        Operator::start(&mut cluster.command("operator --kubeconfig proxied --listen 127.0.0.1:0"));
    cluster.kubectl("cordon node-1");
    let objects = workload("Deployment", "d", "", "", "") + &config_map("c", "a: one");
    cluster.put(&(Operator::tenant("default") + &Operator::resource("shop", &objects, "")));
    eventually("the Deployment is applied", || cluster.has("deployment d").then_some(()));

    // The apply has its list already, so only the monitoring that follows it is kept waiting.
    proxy.inject(Fault::StallLists("deployments"));
    cluster.kubectl("uncordon node-1");
    reaches(&cluster, "shop", "Ready");
    cluster.kubectl(r#"patch cm c -p {"data":{"a":"drifted"}}"#);

    let message = reaches(&cluster, "shop", "Degraded");
    assert!(message.contains("1 of 2 objects; configmap/c in default: differs"), "{message}");
}

#[test]
fn a_resource_cannot_borrow_the_operators_powers() {
    let (cluster, _operator) = start("");
    let own = "provider: {existing: {serviceAccount: tenant}}";
    let kubeconfig = |user: &str| {
        format!(
            "{{current-context: c, contexts: [{{name: c, context: {{cluster: c, user: u}}}}], clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1'}}}}], users: [{{name: u, user: {user}}}]}}"
        )
    };
    for (name, user) in
        [("plugin", "{exec: {command: touch, args: [pwned]}}"), ("file", "{tokenFile: operator}")]
    {
        cluster.put(&secret(name, &format!("kubeconfig: {}", json!(kubeconfig(user)))));
    }
    cluster.put(&secret("elsewhere, namespace: kube-system", "kubeconfig: x"));
    let attempts = [
        ("".to_owned(), "cannot have this provider"),
        ("provider: {existing: {}}".into(), "needs one of `serviceAccount` and `kubeconfigSecret`"),
        ("provider: {existing: {kubeconfig: operator}}".into(), "cannot have `kubeconfig`"),
        (
            "provider: {existing: {serviceAccount: 'x:settle-operator'}}".into(),
            "is not the name of a service account",
        ),
        ("provider: {existing: {kubeconfigSecret: plugin}}".into(), "a kubeconfig with `exec`"),
        ("provider: {existing: {kubeconfigSecret: file}}".into(), "a kubeconfig with `tokenFile`"),
        (
            "provider: {existing: {kubeconfigSecret: elsewhere}}".into(),
            "there is no Secret elsewhere in this namespace",
        ),
        (
            format!(
                "provider: {{aks: {{subscription: {}, resourceGroup: r, import: true, credentials: managedIdentity}}}}",
                azure::SUBSCRIPTION
            ),
            "own Azure identity",
        ),
        (format!("{own}, addons: [{{name: a, manifests: [/etc/passwd]}}]"), "other than https URLs"),
        (format!("{own}, addons: [{{name: a, helm: {{chart: ./chart}}}}]"), "not reached by https"),
        (format!("{own}, addons: [{{name: a, kustomize: /}}]"), "`kustomize`"),
        (format!("{own}, provision: [{{name: a, run: touch pwned}}]"), "`provision`"),
    ];
    cluster.put(
        &attempts
            .iter()
            .enumerate()
            .map(|(index, (spec, _))| with_spec(&format!("bad-{index}"), spec))
            .collect::<String>(),
    );
    for (index, (_, refusal)) in attempts.iter().enumerate() {
        let message = reaches(&cluster, &format!("bad-{index}"), "Pending");
        assert!(message.contains(refusal), "{message}");
    }
    cluster.put(
        &(Operator::resource("literal", &config_map("literal", "home: '${HOME}'"), "")
            + &Operator::resource("reach", &config_map("c, namespace: kube-system", ""), "")),
    );
    assert!(reaches(&cluster, "reach", "Failed").contains("system:serviceaccount:default:tenant"));
    reaches(&cluster, "literal", "Ready");
    assert_eq!(cluster.get("cm literal")["data"]["home"], "${HOME}");
    assert!(!cluster.path("pwned").exists() && !cluster.has("cm c -n kube-system"));
}

#[test]
fn a_stuck_cluster_holds_up_no_other_wherever_that_is() {
    let (cluster, cloud) = (Cluster::fresh(SETTLE, "{}"), Cloud::new(false));
    let _operator = Operator::start(
        Operator::install(&cluster, "--parallel 1")
            .env("SSL_CERT_FILE", cluster.write("azure.pem", &cloud.azure.certificate)),
    );
    cluster.put(
        &(Operator::tenant("default")
            + &Operator::resource("stuck", &deployment("stuck", &gate("stuck")), "")),
    );
    eventually("it is at work", || cluster.has("deploy stuck").then_some(()));

    let remote = Cluster::shared(SETTLE, "remote");
    cluster.kubectl(&format!(
        "create secret generic remote --from-file kubeconfig={}",
        remote.kubeconfig().display()
    ));
    cluster.put(
        &Operator::resource("remote", &config_map("far, namespace: remote", ""), "ready: {stableFor: 0}")
            .replace("serviceAccount: tenant", "kubeconfigSecret: remote"),
    );
    cluster.put(&secret(
        "azure",
        &format!("AZURE_TENANT_ID: t, AZURE_CLIENT_ID: c, AZURE_CLIENT_SECRET: {}", azure::SECRET),
    ));
    cluster.put(&with_spec(
        "managed",
        &format!(
            "{}, pools: [{{name: system}}], deletionPolicy: Delete, ready: {{stableFor: 0}}",
            cloud.azure.provider("credentialsSecret: azure")
        ),
    ));
    reaches(&cluster, "remote", "Ready");
    reaches(&cluster, "managed", "Ready");
    assert!(remote.has("cm far") && remote.has("cm settle-cluster-remote.default -n kube-system"));
    reaches(&cluster, "stuck", "Creating");
    cluster.open_gate("stuck");
    reaches(&cluster, "stuck", "Ready");
    cluster.kubectl(&format!("delete {RESOURCE} managed --timeout 2m"));
    assert_eq!(
        cloud.azure.state().resources.operations,
        ["Creating cluster", "Deleting cluster", "Deleting group"]
    );
}

#[test]
fn in_a_pod_ready_means_the_edit_is_live_even_if_the_leader_dies() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "operated") else { return };
    cluster.put(&user_range_policy("settle-system"));
    cluster.import_image("example.test/settle:1", SETTLE.as_ref());
    cluster
        .write("operator.yaml", cluster.settle("operator --manifests example.test/settle:1").exits(0).stdout);
    cluster.settle("apply -f operator.yaml --name operator").exits(0);
    cluster.put(&Operator::tenant("operated"));
    let edit = |version: &str, pod: &str| {
        let app = workload(
            "Deployment",
            "app, namespace: operated",
            "",
            &format!("env: [{{name: VERSION, value: {version}}}]"),
            pod,
        )
        .replace("{app: app, namespace: operated}", "{app: app}");
        cluster.put(&Operator::resource(
            "app",
            &(app + &config_map(&format!("{version}, namespace: operated"), "")),
            "",
        ));
    };
    let assert_live = |version: &str| {
        cluster.kubectl(&format!("wait {RESOURCE}/app --for=condition=Ready --timeout 3m"));
        let status = cluster.get("deploy app")["status"].take();
        assert_eq!(
            [&status["replicas"], &status["updatedReplicas"], &status["availableReplicas"]],
            [1, 1, 1]
        );
        assert_eq!(
            cluster.kubectl("exec deploy/app -- env").lines().find_map(|line| line.strip_prefix("VERSION=")),
            Some(version)
        );
        assert_eq!(
            cluster.kubectl("get cm one two three --ignore-not-found -o name").trim(),
            format!("configmap/{version}")
        );
    };
    for version in ["one", "two"] {
        edit(version, "");
        assert_live(version);
    }

    edit("three", &gate("operated"));
    eventually("the update has begun", || cluster.has("cm three").then_some(()));
    let holder = cluster.get("lease settle-operator -n settle-system")["spec"]["holderIdentity"].take();
    let leader = holder.as_str().unwrap().split([' ', ',']).nth(2).unwrap();
    let id = cluster.get(&format!("pod {leader} -n settle-system"))["status"]["containerStatuses"][0]["containerID"].take();
    cluster.kill_container(id.as_str().unwrap());
    cluster.kubectl("label node node-1 gate-operated=open");
    assert_live("three");
    assert_ne!(cluster.get("lease settle-operator -n settle-system")["spec"]["holderIdentity"], holder);
    cluster.settle("delete --name operator --yes --delete-data").exits(0);
}
