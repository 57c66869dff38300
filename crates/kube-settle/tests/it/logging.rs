//! What `-v`, `-vv` and `SETTLE_LOG` add to the output.

use settle_testbed::{Cluster, Outcome, Sandbox, manifests::*};

use crate::SETTLE;

#[test]
fn twice_verbose_explains_a_stuck_run_and_shows_no_secret() {
    let cluster = Cluster::shared(SETTLE, "logging");
    let secret = object("v1", "Secret", "s", "stringData: {password: hunter2-hunter2}");
    cluster.write("in.yaml", secret + &deployment("stuck", "nodeSelector: {pool: none}"));

    let mut apply = cluster.start("apply -vv -f in.yaml");
    apply.until_it_says(
        "still waiting object=deployment/stuck in logging state=\"applied\" reason=\"0 of 1 pods ready\"",
    );
    apply.signal("TERM");
    apply
        .finish()
        .says("object{id=secret/s in logging}: the state changed from=\"writing\" to=\"applied\"")
        .says("PATCH /api/v1/namespaces/logging/secrets/s")
        .never_says("hunter2")
        .never_says("aHVudGVyMi");

    cluster.settle("apply -v --no-wait -f in.yaml").exits(0).says("GET /api").never_says("the state changed");
    let mut only_engine = cluster.command("apply --no-wait -f in.yaml");
    Outcome::of(only_engine.env("SETTLE_LOG", "settle_engine=debug"))
        .exits(0)
        .says("the state changed")
        .never_says("GET /api");
    // At this level, the HTTP libraries would log headers.
    let mut everything = cluster.command("apply --no-wait -f in.yaml");
    Outcome::of(everything.env("SETTLE_LOG", "trace")).exits(0).says("GET /api").never_says("frame=");
}

#[test]
fn the_log_gives_the_reason_for_a_refused_write_and_for_a_stuck_deletion() {
    let cluster = Cluster::shared(SETTLE, "logging-reasons");
    cluster.write(
        "in.yaml",
        object("v1", "Pod", "p", "spec: {serviceAccountName: absent, containers: [{name: c, image: i}]}"),
    );
    let mut apply = cluster.start("apply -vv -f in.yaml");
    apply.until_it_says(
        "to=\"backing-off\" refusal=\"pods \\\"p\\\" is forbidden: error looking up service account",
    );

    cluster.write("held.yaml", object("v1", "ConfigMap", "held, finalizers: [test.example/hold]", ""));
    cluster.settle("apply -f held.yaml --name held").exits(0);
    let mut delete = cluster.start("delete -vv --name held --yes");
    delete.until_it_has_said(2, "still waiting for a deletion object=configmap/held");
}

#[test]
fn a_malformed_filter_is_a_usage_error() {
    let sandbox = Sandbox::new(SETTLE);
    let outcome = Outcome::of(sandbox.command("schema").env("SETTLE_LOG", "settle_engine=loud"));
    assert_eq!(outcome.exits(2).says("cannot use SETTLE_LOG").stdout, "");
}
