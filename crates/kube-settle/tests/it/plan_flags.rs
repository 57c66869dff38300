//! `settle plan` with the flags of the run that it stands for, and as Markdown.

use std::fs;

use settle_testbed::{Cluster, Outcome, manifests::*};

use crate::SETTLE;

#[test]
fn after_a_run_without_prune_a_plan_without_it_finds_nothing_to_do() {
    let cluster = Cluster::shared(SETTLE, "passed-over");
    cluster.write("in.yaml", config_map("a", "") + &config_map("b", ""));
    cluster.settle("apply -f in.yaml --name shop").exits(0);
    cluster.write("in.yaml", config_map("a", ""));
    let plan = |flags: &str| cluster.settle(&format!("plan -f in.yaml --name shop --exit-code {flags}"));
    plan("").exits(4).says("prune configmap/b");
    cluster.settle("apply -f in.yaml --name shop").exits(0);
    plan("").exits(0).says("keep configmap/b in passed-over: --prune deletes it");
    plan("--prune").exits(4);
    plan("--only a").exits(2).says("--only needs a cluster file");
}

#[test]
fn after_a_rehearsal_a_plan_for_one_finds_nothing_to_do() {
    let cluster = Cluster::shared(SETTLE, "rehearsed-plan");
    let client = "{service: {name: hook, namespace: rehearsed-plan}}";
    let input = deployment("hook", "")
        + &service("hook")
        + &webhook("Validating", "rehearsed-plan", "rehearsed-plan", client, "secrets", "")
        + &widget("absent.example.test", "needs-an-operator", "");
    cluster.write("in.yaml", input);
    cluster.settle("plan -f in.yaml --name shop --rehearse --exit-code").exits(4).says("2 to create");
    cluster.settle("apply -f in.yaml --name shop --rehearse").exits(0);
    cluster.settle("plan -f in.yaml --name shop --rehearse --exit-code").exits(0);
    cluster.settle("plan -f in.yaml --name shop --exit-code").exits(4);
}

#[test]
fn only_plans_what_up_would_do_with_it() {
    let cluster = Cluster::shared(SETTLE, "plan-only");
    let addon = |name: &str| format!("{{name: {name}, namespace: plan-only, manifests: [{name}.yaml]}}");
    cluster.addons("plan-only", &[addon("a"), addon("b")].join(", "));
    cluster.write("a.yaml", config_map("a", "") + &config_map("moving", "") + &config_map("dropped", ""));
    cluster.write("b.yaml", config_map("b", "") + &config_map("dropped-too", ""));
    cluster.settle("up -f plan-only.yaml").exits(0);
    cluster.write("a.yaml", config_map("a", "size: large"));
    cluster.write("b.yaml", config_map("b", "size: large") + &config_map("moving", ""));

    let plan = |flags: &str| cluster.settle(&format!("plan -f plan-only.yaml --exit-code {flags}"));
    plan("--only a").exits(4).says("1 to update, 1 to prune").never_says("moving").never_says("dropped-too");
    cluster.settle("up -f plan-only.yaml --only a").exits(0).says("1 updated, 0 unchanged, 1 deleted");
    plan("--only a").exits(0);
    plan("").exits(4);
    cluster.write("b.yaml", "{");
    plan("--only a").exits(0);
}

#[test]
fn markdown_keeps_text_as_text_and_goes_to_the_step_summary() {
    let cluster = Cluster::shared(SETTLE, "markdown");
    let role = object("rbac.authorization.k8s.io/v1", "Role", "'<img src=x> *@all*'", "");
    cluster.write(
        "in.yaml",
        config_map("a", "url: 'db://old-password'") + &secret("db", "password: old-password") + &role,
    );
    cluster.settle("apply -f in.yaml --name shop").exits(0);
    let notes = r#"url: 'db://new-password', notes: "one\n````\n</details>\n""#;
    cluster.write("in.yaml", config_map("a", notes) + &secret("db", "password: new-password"));
    let summary = cluster.write("summary.md", "Earlier.\n");
    let mut plan = cluster.command("plan -f in.yaml --name shop -o markdown");
    let markdown =
        Outcome::of(plan.env("GITHUB_STEP_SUMMARY", &summary)).exits(0).never_says("-password").stdout;
    assert_eq!(fs::read_to_string(summary).unwrap(), format!("Earlier.\n\n{markdown}\n"));
    insta::assert_snapshot!(markdown);

    let wide = |index| config_map(&format!("wide-{index}"), &format!("text: {}", "x".repeat(3000)));
    cluster.write("in.yaml", (0..40).map(wide).collect::<String>());
    let long =
        cluster.settle("plan -f in.yaml --name shop -o markdown").exits(0).says("There is no room for");
    assert!(long.stdout.len() < 65_536 && long.stdout.contains("wide-39"));
}

#[test]
fn a_copy_of_a_secret_that_would_be_pruned_is_masked() {
    let cluster = Cluster::shared(SETTLE, "renamed-secret");
    let write = |name: &str| {
        let copy = config_map("copy", &format!("url: 'db://{name}-password@db'"));
        cluster.write("in.yaml", secret(name, &format!("password: {name}-password")) + &copy);
    };
    write("old");
    cluster.settle("apply -f in.yaml --name shop").exits(0);
    write("new");
    cluster
        .settle("plan -f in.yaml --name shop --prune")
        .exits(0)
        .says("-  url: db://***@db")
        .never_says("-password");
}
