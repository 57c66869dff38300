//! A real webhook in a pod, in one input with the objects that it must mutate, and no hint of the order.

use std::path::Path;

use serde_json::json;
use settle_testbed::{Cluster, Identity, eventually, manifests::*, rounds};

use crate::SETTLE;

const HOOK_IMAGE: &str = "example.test/webhook:1";
const MAY_PATCH: &str = "{apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [get, patch]}";

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    ListensLate,
    CaInjectedLate,
    MatchesOwnPods,
    ReadyOnceRegistered,
    CertificatesFromJobs,
    RegistersItself,
}

fn shell(script: &str) -> String {
    format!("command: [sh, -c, {}]", json!(script))
}

fn inject_ca(name: &str, bundle: &str) -> String {
    let patch = format!(
        r#"[{{\"op\": \"add\", \"path\": \"/webhooks/0/clientConfig/caBundle\", \"value\": \"{bundle}\"}}]"#
    );
    format!(
        r#"until kubectl patch mutatingwebhookconfiguration {name} --type json -p "{patch}"; do sleep 1; done"#
    )
}

/// The webhook `name`, its backend and its helpers, all in the namespace `name`.
fn addon(name: &str, policy: &str, twist: Twist) -> String {
    let identity = Identity::self_signed(&format!("hook.{name}.svc"));
    let bundle = match twist {
        Twist::CaInjectedLate | Twist::CertificatesFromJobs => String::new(),
        _ => format!("caBundle: {}", identity.ca_bundle()),
    };
    let client = format!("{{service: {{namespace: {name}, name: hook, path: /hook}}, {bundle}}}");
    let own = "objectSelector: {matchExpressions: [{key: app, operator: NotIn, values: [hook]}]}";
    let rest = format!("failurePolicy: {policy}, {}", if twist == Twist::MatchesOwnPods { "" } else { own });
    let configuration = webhook("Mutating", name, name, &client, "pods, configmaps", &rest);

    let serve = "test-webhook serve /certs";
    let listens = "readinessProbe: {periodSeconds: 1, tcpSocket: {port: 8443}}";
    let (script, probe) = match twist {
        Twist::ListensLate => (format!("sleep 5; {serve}"), ""),
        Twist::ReadyOnceRegistered => (
            format!("until kubectl get mutatingwebhookconfiguration {name}; do sleep 1; done; {serve}"),
            listens,
        ),
        Twist::RegistersItself => (
            format!(
                "sleep 3; echo {} | kubectl create -f -; {serve}",
                json!(configuration.replace('\n', " ").replace("--- ", "!!map "))
            ),
            listens,
        ),
        _ => (serve.into(), listens),
    };
    let container =
        format!("{}, volumeMounts: [{{name: certs, mountPath: /certs}}], {probe}", shell(&script));
    let mut objects = vec![
        workload(
            "Deployment",
            "hook",
            "",
            &container,
            "serviceAccountName: hook, volumes: [{name: certs, secret: {secretName: tls}}]",
        ),
        object(
            "v1",
            "Service",
            "hook",
            "spec: {selector: {app: hook}, ports: [{port: 443, targetPort: 8443}]}",
        ),
        account(
            "hook",
            name,
            &format!(
                "[{}]",
                MAY_PATCH
                    .replace("patch]", if twist == Twist::RegistersItself { "create]" } else { "list]" })
            ),
        ),
    ];
    objects.extend((twist != Twist::RegistersItself).then_some(configuration));
    objects.extend((twist != Twist::CertificatesFromJobs).then(|| {
        secret("tls", &format!("tls.crt: {}, tls.key: {}", json!(identity.certificate), json!(identity.key)))
    }));
    let helper = "serviceAccountName: certs";
    match twist {
        Twist::CaInjectedLate => {
            let script = format!("sleep 5; {}; sleep 9999", inject_ca(name, &identity.ca_bundle()));
            objects.extend([
                workload("Deployment", "ca-injector", "", &shell(&script), helper),
                account("certs", name, &format!("[{MAY_PATCH}]")),
            ]);
        }
        Twist::CertificatesFromJobs => {
            let create = format!(
                "test-webhook certify hook.{name}.svc /tmp && kubectl create secret tls tls --cert /tmp/tls.crt --key /tmp/tls.key"
            );
            let patch = format!(
                r#"until ca=$(kubectl get secret tls -o "jsonpath={{.data['tls\.crt']}}"); do sleep 1; done; {}"#,
                inject_ca(name, "$ca")
            );
            let rules =
                format!("[{MAY_PATCH}, {{apiGroups: [''], resources: [secrets], verbs: [get, create]}}]");
            objects.extend([
                job("create", "", &shell(&create), helper),
                job("patch", "", &shell(&patch), helper),
                account("certs", name, &rules),
            ]);
        }
        _ => {}
    }
    objects.concat().replace("example.test/tools:1", HOOK_IMAGE)
}

fn lab(namespace: &str) -> Option<Cluster> {
    let cluster = Cluster::with_kubelet(SETTLE, namespace)?;
    cluster.import_image(HOOK_IMAGE, &Path::new(SETTLE).with_file_name("examples/test-webhook"));
    Some(cluster)
}

fn first_try(scenario: &str, policy: &str, twist: Twist) {
    for round in 0..rounds(1) {
        let name = format!("{scenario}-{round}");
        let Some(cluster) = lab(&name) else { return };
        let pod = object("v1", "Pod", "bare, labels: {app: app}", &format!("spec: {}", pod_spec("", "")));
        let app = workload("Deployment", "app", "replicas: 2", "", "")
            + &pod
            + &config_map("settings, labels: {app: app}", "");
        cluster.write("in.yaml", app + &addon(&name, policy, twist));
        let outcome = cluster.settle("apply -f in.yaml").exits(0);

        let objects = cluster.get("pods,configmaps -l app=app")["items"].take();
        let seen: Vec<_> = objects
            .as_array()
            .unwrap()
            .iter()
            .map(|object| &object["metadata"]["annotations"]["seen-by-hook"])
            .collect();
        assert_eq!(seen, ["yes"; 4], "{outcome}");
        assert!(
            twist != Twist::CaInjectedLate || outcome.stderr.contains("its CA bundle is missing"),
            "{outcome}"
        );
        cluster.settle("apply -f in.yaml -v").exits(0).says("no writes").never_says("PATCH");
        cluster.kubectl(&format!("delete --wait=false mutatingwebhookconfiguration/{name} namespace/{name}"));
    }
}

#[test]
fn fail_closed() {
    first_try("closed", "Fail", Twist::None);
}

#[test]
fn fail_open() {
    first_try("open", "Ignore", Twist::None);
}

#[test]
fn available_but_not_yet_listening() {
    first_try("deaf", "Ignore", Twist::ListensLate);
}

#[test]
fn ca_bundle_injected_late() {
    first_try("late-ca", "Ignore", Twist::CaInjectedLate);
}

#[test]
fn matches_its_own_pods() {
    first_try("own-pods", "Fail", Twist::MatchesOwnPods);
}

#[test]
fn ready_only_once_its_configuration_exists() {
    first_try("needs-config", "Fail", Twist::ReadyOnceRegistered);
}

#[test]
fn certificates_made_by_jobs() {
    first_try("certgen", "Ignore", Twist::CertificatesFromJobs);
}

#[test]
fn registered_at_run_time() {
    first_try("registrar", "Ignore", Twist::RegistersItself);
}

#[test]
fn a_configuration_that_blocks_its_own_replacement_is_named() {
    let Some(cluster) = lab("deadlock") else { return };
    cluster.write("in.yaml", addon("deadlock", "Fail", Twist::MatchesOwnPods));
    cluster.settle("apply -f in.yaml").exits(0).says("fails closed on its own pods");
    cluster.kubectl("delete deployment hook");
    eventually("its pod is gone", || (!cluster.has("pods")).then_some(()));
    cluster.settle("status -f in.yaml").exits(3).says("service/hook in deadlock has no ready endpoints");
    let outcome =
        cluster.settle("apply -f in.yaml").exits(1).says("deadlock: the webhook deadlock.webhook.test");
    outcome.says("hint: kubectl delete mutatingwebhookconfiguration/deadlock, then run again");
    assert!(cluster.has("mutatingwebhookconfiguration deadlock"));
}

#[test]
fn every_ready_endpoint_must_serve() {
    let Some(cluster) = lab("replicas") else { return };
    let stranger = Identity::self_signed("hook.replicas.svc");
    let untrusted = format!("tls.crt: {}, tls.key: {}", json!(stranger.certificate), json!(stranger.key));
    cluster.put(&secret("untrusted", &untrusted));
    let two_pods = addon("replicas", "Ignore", Twist::None).replacen(
        "spec: {selector:",
        "spec: {replicas: 2, selector:",
        1,
    );
    cluster.write("in.yaml", two_pods);
    cluster
        .settle("apply -f in.yaml")
        .exits(0)
        .says("on 20 connections to its 2 endpoints, which all answer");

    let add_pod = |name: &str, script: &str| {
        let container = format!("{}, volumeMounts: [{{name: certs, mountPath: /certs}}]", shell(script));
        let spec = pod_spec(&container, "volumes: [{name: certs, secret: {secretName: untrusted}}]");
        let pod = object("v1", "Pod", &format!("{name}, labels: {{app: hook}}"), &format!("spec: {spec}"));
        cluster.put(&pod.replace("example.test/tools:1", HOOK_IMAGE));
        cluster.settle(&format!("wait pod/{name} svc/hook --min-uptime 0")).exits(0);
    };
    // A pod that does not listen shows without a write.
    add_pod("deaf", "sleep 9999");
    cluster.settle("status -f in.yaml").exits(3).says("pod/deaf is ready, and does not answer on port 8443");
    cluster.kubectl("delete pod deaf");

    // One with the wrong certificate shows only to the API server's own calls.
    add_pod("stranger", "test-webhook serve /certs");
    cluster.kubectl("delete mutatingwebhookconfiguration replicas");
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("one of its 3 endpoints fails: tls: failed to verify certificate");
    cluster.kubectl(r"wait mutatingwebhookconfiguration/replicas --timeout 2m --for jsonpath={.metadata.annotations.kubesettle\.dev/unproved}");
    drop(apply);

    // Nothing has changed for the next run, and it must still not pass.
    cluster.settle("status -f in.yaml --strict").exits(1).says("apply it again");
    let mut apply = cluster.start("apply -f in.yaml");
    apply.until_it_says("one of its 3 endpoints fails");
    cluster.kubectl("delete pod stranger");
    apply.finish().exits(0).says("to its 2 endpoints");
    cluster.settle("apply -f in.yaml --strict -v").exits(0).never_says("PATCH");
    cluster.kubectl("delete mutatingwebhookconfiguration replicas");
}
