//! Output for CI systems.

use std::fs;

use settle_testbed::{Cluster, Outcome, Sandbox, manifests::*};

use crate::SETTLE;

fn hostile_input(sandbox: &Sandbox) {
    let status = r#"status: {conditions: [{type: Ready, status: 'False', message: "100%\n::set-env name=A::b ##[error]c <&\">\e"}]}"#;
    sandbox.write(
        "a,b.yaml",
        config_map("fine", "")
            + &object("a.test/v1", "Widget", "w", status)
            + &object("a.test/v1", "Widget", "unknown", "status: {id: a}"),
    );
}

#[test]
fn github_gets_an_annotation_on_the_manifest_and_no_command_from_it() {
    let sandbox = Sandbox::new(SETTLE);
    hostile_input(&sandbox);
    let run = |flags: &str| {
        Outcome::of(
            sandbox.command(&format!("status --offline -f a,b.yaml {flags}")).env("GITHUB_ACTIONS", "true"),
        )
        .exits(3)
        .never_says("##[")
    };
    insta::assert_snapshot!(run(""));
    let events = run("-o json").events();
    assert!(events[1]["reason"].as_str().unwrap().contains("##[error]"));
}

#[test]
fn github_folds_the_progress_and_not_the_error() {
    let cluster = Cluster::shared(SETTLE, "github");
    let outcome =
        Outcome::of(cluster.command("wait cm/none --timeout 3s").env("GITHUB_ACTIONS", "true")).exits(3);
    assert!(outcome.stderr.starts_with("::group::"), "{outcome}");
    outcome.says("::endgroup::\nerror: not ready after 3s");
}

#[test]
fn a_junit_report_has_a_case_for_each_object() {
    let sandbox = Sandbox::new(SETTLE);
    hostile_input(&sandbox);
    sandbox.settle("status --offline -f a,b.yaml --junit out/report.xml").exits(3);
    insta::with_settings!({filters => vec![(r#"time="[0-9.]+""#, "time")]}, {
        insta::assert_snapshot!(fs::read_to_string(sandbox.path("out/report.xml")).unwrap());
    });
}

#[test]
fn diagnostics_hold_the_evidence_and_no_secret() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "evidence") else { return };
    let container = "command: [sh, -c, 'echo \"cannot log in with $PASSWORD\" | tee /dev/termination-log; exit 3'], \
                     envFrom: [{secretRef: {name: s}}], env: [{name: TOKEN, value: swordfish}]";
    cluster.write(
        "in.yaml",
        job("j", "backoffLimit: 0", container, "")
            + &object("v1", "Secret", "s", "stringData: {PASSWORD: hunter2}"),
    );
    cluster
        .settle("apply -f in.yaml --diagnostics out --junit out/junit.xml -v -o json")
        .exits(1)
        .says("cannot log in with ***")
        .never_says("hunter2");

    let read = |name: &str| fs::read_to_string(cluster.path("out").join(name)).unwrap();
    let pod = cluster.get("pods")["items"][0]["metadata"]["name"].as_str().unwrap().to_owned();
    assert_eq!(read(&format!("logs/evidence_{pod}_main.log")), "cannot log in with ***\n");
    for (name, text) in [
        ("nodes.json", "node-1"),
        ("pods.json", &pod),
        ("events.json", "Scheduled"),
        ("error.json", "Backoff"),
        ("junit.xml", "cannot log in"),
    ] {
        assert!(
            read(name).contains(text) && !read(name).contains("hunter2") && !read(name).contains("swordfish"),
            "{name}"
        );
    }
}
