//! "Ready" on controllers that others wrote: Traefik, CoreDNS, and an operator built on kopf.

use std::fs;

use serde_json::{Value, json};
use settle_testbed::{Cluster, Identity, Machine, corpus, images::Image, manifests::*, rounds, tools};

use crate::{SETTLE, real_nodes};

/// Traefik gathers changes for this long, so a verdict that went by status alone would be early every time.
const SLOW_TO_LOAD: &str = "--providers.providersthrottleduration=4s";

fn ingress(name: &str, host: &str) -> String {
    let path = "{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}";
    let spec =
        format!("spec: {{ingressClassName: traefik, rules: [{{host: {host}, http: {{paths: [{path}]}}}}]}}");
    object("networking.k8s.io/v1", "Ingress", name, &spec)
}

/// Writes `test.yaml`, with the app and the `other` addons.
fn describe(machine: &Machine, app: &str, other: &str) {
    tools::install(&tools::TRAEFIK);
    let web = real_nodes::web("", "").replace(", nodePort: 30080", "");
    real_nodes::describe(machine, "ports: [{host: 8080, node: 30080}]", "", &(web + app));
    let file = fs::read_to_string(machine.path("test.yaml")).unwrap();
    let file = file.replace("[tools.tar]", "[tools.tar, builtin: traefik, builtin: coredns]");
    machine.write("test.yaml", file.replace("addons: [", &format!("addons: [{other}, ")));
}

fn status_for(machine: &Machine, host: &str) -> String {
    machine.shell(&format!(
        "curl --silent --output /dev/null --write-out '%{{http_code}}' -H 'Host: {host}' 127.0.0.1:8080"
    ))
}

#[test]
fn an_ingress_answers_as_soon_as_it_is_called_ready() {
    let Some(machine) = Machine::new(SETTLE) else { return };
    let traefik =
        fs::read_to_string(tools::workspace().join("examples/quickstart/addons/traefik.yaml")).unwrap();
    machine.write(
        "traefik.yaml",
        traefik.replace("- --ping", &format!("- --ping\n            - {SLOW_TO_LOAD}")),
    );
    describe(&machine, &ingress("first", "first.test"), "{name: traefik, manifests: [traefik.yaml]}");
    machine.settle("up -f test.yaml").exits(0).says("proved to route first.test/");
    assert_eq!(status_for(&machine, "first.test"), "200");

    // The Ingress keeps the address that it has, so its status tells nothing of these changes.
    for round in 0..rounds(3) {
        let host = format!("round-{round}.test");
        machine.write("in.yaml", ingress("second", &host));
        machine.settle("apply -f in.yaml").exits(0).says(&format!("proved to route {host}/"));
        assert_eq!(status_for(&machine, &host), "200");
    }

    // Traefik gives this one an address, and drops it since it has no such entry point.
    let dropped = "dropped, annotations: {traefik.ingress.kubernetes.io/router.entrypoints: nonesuch}";
    machine.write("in.yaml", ingress(dropped, "dropped.test"));
    machine
        .settle("apply -f in.yaml")
        .exits(0)
        .says("its controller answers 404 for dropped.test/")
        .says("1 unverified");
    machine.settle("wait ingress/dropped --strict").exits(1).says("its controller answers 404");

    let wrong_port = ingress("wrong-port", "wrong.test").replace("number: 80", "number: 81");
    machine.write("in.yaml", wrong_port);
    machine.settle("apply -f in.yaml --strict").exits(1).says("its controller answers 404 for wrong.test/");

    // An application's own 404 is no fault of the route.
    machine.write("in.yaml", ingress("api", "api.test").replace("path: /,", "path: /api,"));
    machine.settle("apply -f in.yaml").exits(0).never_says("unverified");
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn the_charts_of_traefik_and_coredns_serve_a_gateway_and_a_zone() {
    let crds = corpus("addons/gateway-api");
    let charts = corpus("charts");
    let Some(machine) = Machine::new(SETTLE) else { return };
    tools::install(&tools::HELM);
    let traefik = json!({
        "image": {"registry": "settle.local", "repository": "traefik", "tag": "3.7.1"},
        "global": {"checkNewVersion": false},
        "providers": {"kubernetesGateway": {"enabled": true}},
        "ports": {"web": {"nodePort": 30080}},
        "readinessProbe": {"periodSeconds": 1},
        "additionalArguments": [SLOW_TO_LOAD],
    });
    let plugins = json!([{"name": "ready"}, {"name": "health"}, {"name": "hosts", "configBlock": "192.0.2.9 own.test"}]);
    let coredns = json!({
        "image": {"repository": "settle.local/coredns", "tag": "latest"},
        "isClusterService": false,
        "fullnameOverride": "zone",
        "readinessProbe": {"initialDelaySeconds": 0, "periodSeconds": 1},
        "servers": [{"zones": [{"zone": "own.test."}], "port": 53, "plugins": plugins}],
    });
    let chart = |name: &str, values: Value| json!({"name": name, "helm": {"chart": charts.join(name), "values": values}});
    let addons = format!(
        "{}, {}, {}",
        chart("traefik", traefik),
        chart("coredns", coredns),
        json!({"name": "crds", "manifests": [crds]})
    );
    let route = |host: &str| {
        let spec = format!(
            "spec: {{parentRefs: [{{name: traefik-gateway}}], hostnames: [{host}], rules: [{{backendRefs: [{{name: web, port: 80}}]}}]}}"
        );
        object("gateway.networking.k8s.io/v1", "HTTPRoute", "web", &spec)
    };
    for round in 0..rounds(2) {
        let host = format!("round-{round}.test");
        describe(&machine, &route(&host), &addons);
        machine.settle("up -f test.yaml").exits(0).says(&format!("proved to route {host}/"));
        assert_eq!(status_for(&machine, &host), "200");
        machine.exec("deploy/web", "nslookup -type=a own.test. zone").exits(0).says("192.0.2.9");
    }
}

#[test]
fn an_operator_built_on_kopf_admits_and_builds_before_its_resources_are_ready() {
    let Some(site) = tools::prepared("kopf") else { return };
    let Some(cluster) = Cluster::with_own_kubelet(SETTLE) else { return };
    cluster.write("python.tar", Image::python(&site).save("example.test/python:1"));
    cluster.settle("image load python.tar -f test.yaml").exits(0);

    let identity = Identity::self_signed("operator.own.svc");
    let authentication = cluster.get("configmap extension-apiserver-authentication -n kube-system");
    let files = json!({
        "operator.py": include_str!("kopf_operator.py"),
        "tls.crt": identity.certificate,
        "tls.key": identity.key,
        "front-proxy-ca.crt": authentication["data"]["requestheader-client-ca-file"],
    });
    // It has no readiness probe, so Kubernetes calls it ready seconds before it serves.
    let container = "args: [-m, kopf, run, --standalone, --all-namespaces, /code/operator.py], \
                     volumeMounts: [{name: code, mountPath: /code}]";
    let pod = "serviceAccountName: operator, volumes: [{name: code, secret: {secretName: code}}]";
    let ports = "[{name: hook, port: 443, targetPort: 9443}, {name: api, port: 8443}]";
    let bundle = identity.ca_bundle();
    let hook = format!(
        "webhooks: [{{name: size.kopf.test, sideEffects: None, admissionReviewVersions: [v1], \
         clientConfig: {{caBundle: {bundle}, service: {{namespace: own, name: operator, path: /size}}}}, \
         rules: [{{apiGroups: [kopf.test], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}}]}}]"
    );
    let api = format!(
        "spec: {{group: aggregated.test, version: v1, groupPriorityMinimum: 100, versionPriority: 1, \
         caBundle: {bundle}, service: {{namespace: own, name: operator, port: 8443}}}}"
    );
    let binding = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, \
                   subjects: [{kind: ServiceAccount, name: operator, namespace: own}]";
    let column = "subresources: {status: {}}, \
                  additionalPrinterColumns: [{name: Ready, type: string, jsonPath: '.status.conditions[?(@.type==\"Ready\")].status'}]";
    let objects = [
        widget("kopf.test", "small", "size: 1"),
        widget_crd("kopf.test", "Namespaced", column),
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "size", &hook),
        object("apiregistration.k8s.io/v1", "APIService", "v1.aggregated.test", &api),
        workload("Deployment", "operator", "", container, pod).replace("tools:1", "python:1"),
        object(
            "v1",
            "Service",
            "operator",
            &format!("spec: {{selector: {{app: operator}}, ports: {ports}}}"),
        ),
        object("v1", "Secret", "code", &format!("stringData: {files}")),
        object("v1", "ServiceAccount", "operator", ""),
        object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "operator", binding),
    ];
    cluster.write("in.yaml", objects.concat());
    cluster.settle("apply -f in.yaml --timeout 3m").exits(0).says("proved to serve");

    assert_eq!(cluster.get("widget small")["status"]["conditions"][0]["reason"], "Built");
    cluster.write("large.yaml", widget("kopf.test", "large", "size: 11"));
    cluster.try_kubectl("create -f large.yaml").exits(1).says("a widget may not be larger than 10");
    assert!(cluster.kubectl("get --raw /apis/aggregated.test/v1").contains(r#""user": "admin""#));
}
