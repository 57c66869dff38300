//! `settle init`.

use std::fs;

use settle_testbed::{Sandbox, manifests::*, tools};

use crate::SETTLE;

#[test]
fn it_lists_each_source_once_in_a_file_that_plans() {
    [tools::HELM, tools::KUSTOMIZE].iter().for_each(|package| drop(tools::install(package)));
    let sandbox = Sandbox::new(SETTLE);
    for (path, text) in [
        ("My Shop/top.yaml", config_map("top", "")),
        ("My Shop/compose.yaml", "services: {}".into()),
        ("My Shop/k8s/a.yaml", config_map("a", "")),
        ("My Shop/k8s/${odd}: one/b.yml", config_map("b", "")),
        ("My Shop/k8s/mixed/c.yaml", config_map("c", "")),
        ("My Shop/k8s/mixed/values.yaml", "replicas: 2".into()),
        ("My Shop/k8s/mixed/broken.yaml", "apiVersion: [".into()),
        ("My Shop/charts/k8s/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}".into()),
        ("My Shop/charts/k8s/templates/d.yaml", config_map("d", "")),
        ("My Shop/base/kustomization.yaml", "resources: [e.yaml, more/f.yaml]".into()),
        ("My Shop/base/e.yaml", config_map("e", "")),
        ("My Shop/base/more/f.yaml", config_map("f", "")),
        ("My Shop/overlays/dev/kustomization.yaml", "resources: [../../base]".into()),
        ("My Shop/overlays/prod/kustomization.yaml", "resources: [../../base/]".into()),
        ("My Shop/node_modules/x/g.yaml", config_map("g", "")),
        ("My Shop/.github/h.yaml", config_map("h", "")),
    ] {
        sandbox.write(path, text);
    }
    let run = |command: &str| {
        settle_testbed::Outcome::of(sandbox.command(command).current_dir(sandbox.path("My Shop")))
    };
    run("init").exits(0).says("broken.yaml").says("wrote settle.yaml with 5 addons");
    let written = fs::read_to_string(sandbox.path("My Shop/settle.yaml")).unwrap();
    insta::assert_snapshot!(written);
    let plan = run("plan --offline -f settle.yaml").exits(0).stdout;
    assert_eq!(plan.matches("configmap/").count(), 7, "{plan}");

    sandbox.write("home/clusters/my-shop/status.json", "{}");
    run("init -f other.yaml").exits(0);
    assert!(fs::read_to_string(sandbox.path("My Shop/other.yaml")).unwrap().contains("  name: my-shop-2\n"));

    run("init").exits(2).says("settle.yaml exists already");
    assert_eq!(fs::read_to_string(sandbox.path("My Shop/settle.yaml")).unwrap(), written);
}

#[test]
fn in_an_empty_folder_it_writes_a_file_without_addons() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.settle("init --name No").exits(2).says("`No` is not a valid name");
    sandbox.settle("init --name 123").exits(0).says("0 addons");
    sandbox.settle("plan -f settle.yaml").exits(0).says("create the cluster");
}
