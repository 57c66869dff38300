//! `--rollback-on-failure`.

use std::fs;

use settle_core::Json;
use settle_testbed::{Cluster, eventually, manifests::*};

use super::{failing_job, outcomes, shop};
use crate::SETTLE;

const APPLY: &str = "apply -f in.yaml --name shop --prune --rollback-on-failure";
const SHOP: &str = "--name shop";

#[test]
fn a_service_that_is_polled_throughout_never_fails_a_request() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "polled") else { return };
    cluster.write("in.yaml", shop("hello", false));
    cluster.settle(APPLY).exits(0);
    let address = cluster.get("service web")["spec"]["clusterIP"].take();
    let get = format!("timeout 10 wget -q -O - http://{}", address.text());
    let poll = format!(
        "command: [sh, -c, 'until {get}; do sleep 1; done 2>/dev/null; while :; do {get} || echo FAILED; usleep 50000; done']"
    );
    cluster.put(&object("v1", "Pod", "client", &format!("spec: {}", pod_spec(&poll, ""))));
    let answers = || cluster.try_kubectl("logs client").stdout;
    eventually("the client has an answer", || answers().contains("hello").then_some(()));

    for (input, cause) in [(shop("hello", true), "out of memory"), (shop("bad", false), "cannot greet")] {
        cluster.write("in.yaml", input + &config_map("extra", ""));
        let failure = cluster.settle(&format!("{APPLY} --diagnostics saved --junit report.xml")).exits(1);
        assert!(
            failure.error().contains(cause) && failure.error().contains("rolled back to revision"),
            "{failure}"
        );
        assert!(cluster.shell("cat $(find saved -type f); rm -r saved").contains(cause));
        assert!(fs::read_to_string(cluster.path("report.xml")).unwrap().contains("<failure"));
        assert!(!cluster.has("configmap extra"));
    }
    eventually("the old pods have gone", || {
        (cluster.get("pods -l app=web")["items"].items().len() == 2).then_some(())
    });
    let answers = answers();
    println!("{} requests", answers.lines().count());
    assert!(answers.lines().count() > 50 && answers.lines().all(|answer| answer == "hello"), "{answers}");
    assert_eq!(outcomes(&cluster, SHOP), ["1 ready", "2 failed", "3 ready", "4 failed", "5 ready"]);
}

#[test]
fn the_rollback_has_its_own_deadline_and_the_exit_code_is_the_failures() {
    let cluster = Cluster::shared(SETTLE, "late-rollback");
    cluster.write("in.yaml", deployment("web", ""));
    cluster.settle(APPLY).exits(0);
    cluster.write("in.yaml", deployment("web", &gate("never")));
    let late = cluster.settle(&format!("{APPLY} --timeout 5s --rollback-timeout 2m -o json")).exits(3);
    assert!(late.events().iter().any(|event| event["event"] == "rollback" && event["to"] == 1), "{late}");
    assert!(cluster.get("deployment web")["spec"]["template"]["spec"]["nodeSelector"].is_null());
    assert_eq!(outcomes(&cluster, SHOP), ["1 ready", "2 failed", "3 ready"]);
}

#[test]
fn it_says_why_nothing_was_rolled_back_or_that_the_rollback_has_failed() {
    let cluster = Cluster::shared(SETTLE, "no-way-back");
    cluster.write("in.yaml", config_map("a", "") + &failing_job("first"));
    cluster.settle("apply -f in.yaml --rollback-on-failure").exits(2).says("needs --name");
    cluster.settle(APPLY).exits(1).says("nothing was rolled back: no revision has been ready");
    assert!(cluster.has("configmap a"));

    cluster.write("in.yaml", config_map("a", "size: small"));
    cluster.settle(APPLY).exits(0);
    cluster.write("in.yaml", config_map("a", "'a b': refused"));
    cluster.settle(APPLY).exits(1).never_says("rolling back");

    let immutable = object("v1", "ConfigMap", "a", "immutable: true, data: {size: large}");
    cluster.write("in.yaml", immutable + &failing_job("second"));
    cluster.settle(APPLY).exits(1).says("job/second").says("the rollback to revision 2 has failed too");
}

#[test]
fn up_rolls_back_the_addons_that_it_has_applied() {
    let cluster = Cluster::shared(SETTLE, "up-and-back");
    let addon = |name: &str| format!("{{name: {name}, namespace: up-and-back, manifests: [{name}.yaml]}}");
    cluster.write("a.yaml", config_map("a", "size: small"));
    cluster.addons("up-and-back", &addon("a"));
    cluster.settle("up -f up-and-back.yaml").exits(0);
    cluster.write("a.yaml", config_map("a", "size: large"));
    cluster.write("b.yaml", failing_job("b"));
    cluster.addons("up-and-back", &[addon("a"), addon("b")].join(", "));
    cluster.settle("up -f up-and-back.yaml --rollback-on-failure").exits(1).says("rolled back to revision 1");
    assert_eq!(cluster.get("configmap a")["data"]["size"], "small");
    assert!(!cluster.has("job b"));
}
