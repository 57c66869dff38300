//! The repository in `examples/platform`, run as its README says.

use settle_testbed::{Cluster, Outcome, Sandbox, eventually, tools};

use crate::SETTLE;

fn copy_example(sandbox: &Sandbox) {
    for program in [tools::HELM, tools::KUSTOMIZE, tools::SOPS] {
        tools::install(&program);
    }
    sandbox.shell(&format!("cp -r {}/. .", tools::workspace().join("examples/platform").display()));
}

fn settle(sandbox: &Sandbox, arguments: &str) -> Outcome {
    Outcome::of(sandbox.command(arguments).env("SOPS_AGE_KEY_FILE", "example-key.txt"))
        .exits(0)
        .never_says("warning")
}

/// Returns the shop's replicas and memory limit, its database's password, and the names of its sample data.
fn state(sandbox: &Sandbox, flags: &str) -> [String; 4] {
    [
        "deployment shop -o jsonpath={.status.readyReplicas}",
        "pods -o jsonpath={.items[0]..limits.memory}",
        "secret database -o go-template={{.data.DATABASE_PASSWORD|base64decode}}",
        "configmap sample-data --ignore-not-found -o name",
    ]
    .map(|what| {
        let words = sandbox.kubectl(&format!("get -n shop {what} {flags}"));
        words.split_whitespace().next().unwrap_or_default().to_owned()
    })
}

#[test]
fn staging_comes_up_on_this_machine() {
    let sandbox = Sandbox::new(SETTLE);
    copy_example(&sandbox);
    settle(&sandbox, "up --env staging");
    let kubeconfig =
        format!("--kubeconfig {}", sandbox.state_dir("platform-staging").join("kubeconfig").display());
    assert_eq!(
        state(&sandbox, &kubeconfig),
        ["1", "128Mi", "staging-example-password", "configmap/sample-data"]
    );
    settle(&sandbox, "down --env staging --yes");
}

#[test]
fn prod_needs_only_rights_in_its_namespace() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    copy_example(&cluster);
    cluster.kubectl("create namespace shop");
    cluster.kubectl("create role all -n shop --verb * --resource *.*");
    cluster.kubectl("create rolebinding all -n shop --role all --user team");
    eventually("the role has effect", || {
        cluster.try_kubectl("auth can-i create secrets -n shop --as team").code.filter(|code| *code == 0)
    });
    cluster.kubectl("config rename-context settle-test prod");

    settle(&cluster, "plan -f settle.yaml --env prod --as team")
        .says("replicas: 3")
        .never_says("example-password");
    settle(&cluster, "up --env prod --as team");
    assert_eq!(state(&cluster, ""), ["3", "512Mi", "prod-example-password", ""]);
    settle(&cluster, "plan -f settle.yaml --env prod --as team --exit-code");
}
