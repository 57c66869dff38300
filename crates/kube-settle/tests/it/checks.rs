//! Real requests to an application, as part of the verdict.

use settle_testbed::{Cluster, Sandbox, eventually, manifests::*};

use crate::SETTLE;

/// Returns a web server that is ready as soon as it listens, and serves the files in its `/tmp`.
fn web_server(name: &str) -> String {
    let container = "command: [httpd, -f, -p, '8080', -h, /tmp], readinessProbe: {periodSeconds: 1, tcpSocket: {port: 8080}}";
    workload("Deployment", name, "", container, "") + &service(name)
}

fn cluster_file(sandbox: &Sandbox, namespace: &str, checks: &str) {
    let addons = format!(
        "[{{name: web, namespace: {namespace}, manifests: [web.yaml]}}, {{name: other, namespace: {namespace}, manifests: [other.yaml]}}]"
    );
    let ready = format!("{{stableFor: 0, checks: [{checks}]}}");
    sandbox.cluster_file(
        namespace,
        &format!("{{provider: {{existing: {{}}}}, addons: {addons}, ready: {ready}}}"),
    );
}

#[test]
fn wait_for_http_ends_when_the_application_answers() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "for-http") else { return };
    let mut wait = cluster.start("wait svc/web --for http=/health?token=hunter2 -v");
    wait.until_it_says("service/web in for-http does not exist");
    cluster.put(&web_server("web"));
    wait.until_it_says("GET /health answers 404");
    cluster.settle("status svc/web:80 --for http=/health --for create").exits(3);
    cluster.exec("deploy/web", "touch /tmp/health").exits(0);
    wait.finish().exits(0).says("GET /health answers 200").never_says("hunter2");

    let both = cluster.settle("status svc/web --for http=/none --for http=/health -o json").exits(3).events();
    assert!(both.iter().all(|event| event["verdict"] != "ready"), "{both:?}");
    let ports =
        "[{name: quic, port: 80, protocol: UDP, targetPort: 9}, {name: tcp, port: 80, targetPort: 8080}]";
    cluster.put(&object(
        "v1",
        "Service",
        "both",
        &format!("spec: {{selector: {{app: web}}, ports: {ports}}}"),
    ));
    cluster.settle("wait svc/both --for http=/health --timeout 1m").exits(0);

    cluster.settle("wait svc/web:81 --for http=/").exits(1).says("has no port 81, only 80");
    cluster.settle("wait deploy/web --for http=/").exits(2).says("only for Services");
    cluster.settle("wait svc/web --for http=/../../../secrets").exits(2).says("`..`");
    cluster.kubeconfig_with_role("reader", "[{apiGroups: [''], resources: [services], verbs: [get]}]");
    cluster.settle("wait svc/web --for http=/health --kubeconfig reader").exits(1).says("services/proxy");

    let mut wait = cluster.start("wait svc/web --for http=/health --stable-for 1h");
    wait.until_it_says("it must stay so");
    cluster.exec("deploy/web", "rm /tmp/health").exits(0);
    wait.until_it_says("answers 404");
    cluster.exec("deploy/web", "touch /tmp/health").exits(0);
    wait.until_it_has_said(2, "it must stay so");
}

#[test]
fn the_checks_of_a_cluster_file_hold_the_verdict_and_pruning() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "checked") else { return };
    cluster.write("web.yaml", web_server("web") + &config_map("old", ""));
    cluster.write("other.yaml", config_map("other", ""));
    cluster_file(
        &cluster,
        "checked",
        "{name: absent, http: {service: checked/web, path: /none, status: 404}}",
    );
    cluster.settle("up -f checked.yaml").exits(0).says("check/absent: GET /none answers 404");

    cluster.write("web.yaml", web_server("web"));
    cluster.exec("deploy/web", "echo v1-hunter2 >/tmp/version").exits(0);
    cluster_file(
        &cluster,
        "checked",
        "{name: version, http: {service: 'checked/web:80', path: /version, contains: v2}}",
    );
    let mut up = cluster.start("up -f checked.yaml");
    up.until_it_says("check/version: GET /version answers 200, without the expected text");
    assert!(cluster.has("configmap old"));
    cluster.exec("deploy/web", "echo v2-hunter2 >/tmp/version").exits(0);
    up.finish().exits(0).never_says("hunter2");
    assert!(!cluster.has("configmap old"));

    let endless = "printf '#!/bin/sh\\necho; echo tick; sleep 9999' >/tmp/cgi-bin/drip";
    cluster
        .exec("deploy/web", &format!("mkdir /tmp/cgi-bin; {endless}; chmod +x /tmp/cgi-bin/drip"))
        .exits(0);
    cluster_file(
        &cluster,
        "checked",
        "{name: drip, http: {service: checked/web, path: /cgi-bin/drip, contains: tick}}",
    );
    cluster.settle("status -f checked.yaml").says("with the expected text");

    cluster_file(&cluster, "checked", "{name: version, http: {service: checked/web, path: /version}}");
    cluster.settle("up -f checked.yaml").exits(0);
    cluster.exec("deploy/web", "rm /tmp/version").exits(0);
    cluster
        .settle("status -f checked.yaml")
        .exits(3)
        .says("check/version (checked.yaml:")
        .says("answers 404");
    cluster.settle("up -f checked.yaml --waive check/version --strict").exits(0);
    cluster.settle("up -f checked.yaml --only other").exits(0).never_says("check/version");
    cluster.settle("up -f checked.yaml --only web --timeout 5s").exits(3).says("check/version");
}

#[test]
fn a_check_cannot_pass_on_simulated_nodes() {
    let cluster = Cluster::shared(SETTLE, "simulated-check");
    cluster.write("web.yaml", web_server("web"));
    cluster.write("other.yaml", config_map("other", ""));
    cluster_file(&cluster, "simulated-check", "{name: home, http: {service: simulated-check/web}}");
    cluster.settle("up -f simulated-check.yaml").exits(1).says("simulated nodes run no containers");
    assert!(!cluster.has("deployment web"));
    cluster.settle("up -f simulated-check.yaml --rehearse").exits(0).says("not sent");
}

#[test]
fn a_service_is_not_ready_while_its_endpoints_lag_behind_its_pods() {
    let Some(cluster) = Cluster::with_own_kubelet(SETTLE) else { return };
    cluster.put(&service("web"));
    eventually("it has a slice", || cluster.has("endpointslices").then_some(()));
    cluster.signal(Cluster::NAME, "controllers", "STOP");
    cluster.put(&object("v1", "Pod", "web, labels: {app: web}", &format!("spec: {}", pod_spec("", ""))));
    cluster.kubectl("wait pod/web --for condition=Ready --timeout 2m");
    cluster.settle("wait svc/web --timeout 8s").exits(3).says("its endpoints lack pod/web");
    cluster.settle("wait svc/web").exits(0).says("unverified").says("its endpoints lack pod/web");
    let wait = cluster.start("wait svc/web --strict");
    cluster.signal(Cluster::NAME, "controllers", "CONT");
    wait.finish().exits(0);
    assert_eq!(cluster.get("endpointslices")["items"][0]["endpoints"][0]["targetRef"]["name"], "web");
}
