//! `settle plan` against a cluster.

use settle_testbed::{Cluster, Sandbox, manifests::*};

use crate::SETTLE;

fn input(version: &str) -> String {
    let reader = workload("Deployment", "reader", "", "envFrom: [{secretRef: {name: login}}]", "");
    let login = secret(
        &format!("login, annotations: {{copy: hunter-{version}}}"),
        &format!("user: admin-name, password: hunter-{version}"),
    );
    [
        config_map("same", "a: b"),
        config_map("text", &format!(r#"file: "first\n{version}\nlast\n""#)),
        login,
        reader,
        job("j", "", &format!("args: [{version}]"), ""),
    ]
    .concat()
}

#[test]
fn a_plan_shows_what_an_apply_then_does_and_changes_nothing() {
    let cluster = Cluster::shared(SETTLE, "preview");
    cluster.write("in.yaml", input("one") + &config_map("old", ""));
    cluster.settle("apply -f in.yaml --name app").exits(0);
    cluster.settle("plan -f in.yaml --name app --exit-code").exits(0).says("No changes, 6 unchanged");

    let new = [
        object("v1", "Namespace", "unborn", ""),
        widget("unborn.test", "w, namespace: unborn", ""),
        secret("new, namespace: unborn", "key: hunter-new"),
    ];
    cluster.write("in.yaml", input("two") + &new.concat());
    let versions = || {
        cluster.kubectl(
            "get configmaps,secrets,deployments,jobs,leases -o jsonpath={.items[*].metadata.resourceVersion}",
        )
    };
    let before = versions();
    insta::assert_snapshot!(cluster.settle("plan -f in.yaml --name app --exit-code").exits(4));
    let events = cluster.settle("plan -f in.yaml --name app -o json").exits(0).events();
    assert_eq!(events.iter().find(|event| event["name"] == "reader").unwrap()["action"], "restart");
    assert!(versions() == before && !cluster.has("namespace unborn"));

    cluster.put(&widget_crd("unborn.test", "Namespaced", ""));
    let done = cluster.settle("apply -f in.yaml --name app --prune -o json").exits(0).summary();
    assert_eq!(
        ["created", "updated", "unchanged", "deleted"].map(|key| &done[key]),
        ["created", "updated", "unchanged", "deleted"].map(|key| &events.last().unwrap()[key])
    );
}

#[test]
fn no_output_holds_a_secret_value() {
    let cluster = Cluster::shared(SETTLE, "discreet");
    cluster.write("in.yaml", input("one"));
    cluster.kubectl("apply -f in.yaml");
    cluster.write("in.yaml", input("two"));
    cluster.write(
        "bad.yaml",
        object("v1", "Secret", "login", "type: other, stringData: {password: hunter-bad}"),
    );
    let commands = [
        "plan -f in.yaml",
        "plan -f in.yaml -o json",
        "plan -f in.yaml -o dot",
        "plan -f in.yaml -o mermaid",
        "plan -f bad.yaml",
        "apply -f in.yaml -o json --name app",
        "apply -f bad.yaml --name app --junit report.xml",
        "status secret/login --for jsonpath={.data.password}=x",
        "status secret/login --for cel=self.data.password+1",
        "status --offline -f in.yaml",
        "delete --name app --yes",
    ];
    for command in commands {
        // The second is the start of every value in base64.
        let outcome = cluster
            .settle(&format!("{command} -v"))
            .never_says("hunter-")
            .never_says("aHVudGVy")
            .never_says("admin-name");
        assert!(outcome.code.is_some_and(|code| code != 2), "{outcome}");
    }
}

#[test]
fn a_cluster_that_does_not_exist_yet_would_get_everything() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("in.yaml", input("one"));
    sandbox.cluster_file("c", "{addons: [{name: a, manifests: [in.yaml]}]}");
    sandbox.settle("plan -f c.yaml --exit-code").exits(4).says("5 to create").never_says("hunter");
    assert!(!sandbox.state_dir("c").exists());
}

#[test]
fn an_invalid_object_fails_the_plan_and_a_misspelt_secret_stays_secret() {
    let cluster = Cluster::shared(SETTLE, "invalid-plan");
    cluster.write(
        "in.yaml",
        object("v1", "Secret", "s", "stringdata: {p: hunter2}")
            + &workload("Deployment", "d", "", "ports: [{containerPort: 99999}]", ""),
    );
    cluster
        .settle("plan -f in.yaml")
        .exits(1)
        .says("refused for 2 objects")
        .says("stringdata")
        .says("99999")
        .never_says("hunter2");
    cluster.write(
        "in.yaml",
        object("v1", "Secret", "s, namespace: unborn", "stringdata: {p: hunter2}")
            + &object("v1", "Namespace", "unborn", ""),
    );
    cluster.settle("plan -f in.yaml").never_says("hunter2");
}
