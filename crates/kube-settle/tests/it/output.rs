//! What people and programs read.

use serde_json::json;
use settle_testbed::{Cluster, Running, Sandbox, manifests::*};

use crate::SETTLE;

#[test]
fn a_plan_prints_in_four_formats() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write(
        "app.yaml",
        deployment("app", "volumes: [{name: v, configMap: {name: c}}]") + &config_map("c", ""),
    );
    sandbox.write("odd.yaml", object("rbac.authorization.k8s.io/v1", "ClusterRole", r#""a\"]\\\e[2J""#, ""));
    sandbox.cluster_file(
        "c",
        "{addons: [{name: odd, manifests: [odd.yaml], needs: [app]}, {name: app, manifests: [app.yaml]}]}",
    );
    let plan = |format| sandbox.settle(&format!("plan --offline -f c.yaml -o {format}")).exits(0).stdout;
    insta::assert_snapshot!(["text", "json", "dot", "mermaid"].map(plan).join("\n"));
}

#[test]
fn json_events_carry_each_verdict() {
    let cluster = Cluster::shared(SETTLE, "events");
    cluster.write("in.yaml", deployment("d", ""));
    let events = cluster.settle("apply -f in.yaml -o json").exits(0).events();
    assert_eq!(
        events.iter().rfind(|event| event["event"] == "verdict").unwrap(),
        &json!({"event": "verdict", "group": "apps", "kind": "Deployment", "namespace": "events", "name": "d",
                "verdict": "ready", "reason": "1 of 1 pods ready", "simulated": true})
    );
}

#[test]
fn the_deadline_and_an_interrupt_both_end_with_a_summary() {
    let cluster = Cluster::shared(SETTLE, "deadline");
    cluster.write("in.yaml", deployment("d", &gate("never")));
    let mut apply = cluster.start("apply -f in.yaml -o json");
    apply.until_it_says("0 of 1 pods ready");
    apply.signal("TERM");
    assert_eq!(apply.finish().exits(143).summary()["ok"], false);
    assert_eq!(cluster.settle("apply -f in.yaml -o json --timeout 1s").exits(3).summary()["ok"], false);
}

#[test]
fn a_terminal_gets_a_live_view_and_a_log_does_not() {
    let cluster = Cluster::shared(SETTLE, "terminal");
    cluster.write("in.yaml", deployment("d", &gate("terminal")));
    // script(1) runs a command on a pseudo-terminal.
    let mut script = cluster.program("script".as_ref(), "--quiet --flush --return /dev/null --command");
    script.arg(r#""$SETTLE" apply -f in.yaml"#).env("SETTLE", SETTLE).env("TERM", "xterm");
    let mut apply = Running::start(&mut script);
    apply.until_it_says("applied 1/1, ready 0/1");
    cluster.kubectl("label node node-1 gate-terminal=open");
    apply.finish().exits(0).says("\x1b[").says("1 created");
    cluster.settle("apply -f in.yaml").exits(0).never_says("\x1b");
}

#[test]
fn a_run_names_its_slowest_chain_and_a_rerun_is_quiet() {
    let cluster = Cluster::shared(SETTLE, "quiet");
    let apps: String = (0..12).map(|index| deployment(&format!("app-{index}"), "")).collect();
    let waived: String = (0..12).map(|index| format!("--waive cm/odd-{index} ")).collect();
    let odd: String = (0..12).map(|index| config_map(&format!("odd-{index}"), "")).collect();
    let last = config_map(
        "last, annotations: {config.kubernetes.io/depends-on: apps/namespaces/quiet/Deployment/slow}",
        "",
    );
    cluster.write("in.yaml", apps + &odd + &deployment("slow", &gate("quiet")) + &last);
    let apply = format!("apply -f in.yaml --name shop {waived}");
    let mut first = cluster.start(&apply);
    first.until_it_has_said(12, ": 1 of 1 pods ready");
    cluster.kubectl("label node node-1 gate-quiet=open");
    let first = first.finish().exits(0);
    let chain = first.stderr.lines().find(|line| line.contains("slowest chain")).unwrap();
    assert!(chain.contains(": deployment/slow (") && chain.contains(") -> configmap/last ("), "{chain}");

    let rerun =
        cluster.settle(&apply).exits(0).says("-v shows them").says("12 unverified").never_says("chain");
    assert!(rerun.stderr.lines().count() <= 7, "{rerun}");
    cluster.settle(&format!("{apply} -v")).exits(0).says("deployment/app-11").says("configmap/odd-11");
}
