//! Bring-up faults, with the same unannotated input for each tool: `cargo bench --bench faults`, as root.
//!
//! Each tool runs once, with the flags that make it wait as well as it can. What counts is the cluster's state when it
//! exits, on a real kubelet.

#![expect(clippy::print_stdout, reason = "a benchmark prints its figures")]

use std::path::Path;

use serde_json::{Value, json};
use settle_testbed::{Cluster, Identity, Outcome, manifests::*, tools};

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");
const TOOLS: [&str; 3] = ["kubectl", "helm", "settle"];

struct Case {
    name: &'static str,
    /// One input after the other, for this namespace.
    inputs: fn(&str) -> Vec<String>,
    is_right: fn(&Cluster, &str) -> bool,
}

fn app() -> String {
    deployment("app", "")
}

fn with_webhook(namespace: &str, policy: &str, selector: &str) -> Vec<String> {
    let identity = Identity::self_signed(&format!("hook.{namespace}.svc"));
    let client = format!(
        "{{service: {{namespace: {namespace}, name: hook, path: /hook}}, caBundle: {}}}",
        identity.ca_bundle()
    );
    let container = "command: [test-webhook, serve, /certs], volumeMounts: [{name: certs, mountPath: /certs}], readinessProbe: {periodSeconds: 1, tcpSocket: {port: 8443}}";
    let objects = [
        webhook(
            "Mutating",
            namespace,
            namespace,
            &client,
            "pods",
            &format!("failurePolicy: {policy}, {selector}"),
        ),
        secret("tls", &format!("tls.crt: {}, tls.key: {}", json!(identity.certificate), json!(identity.key))),
        object(
            "v1",
            "Service",
            "hook",
            "spec: {selector: {app: hook}, ports: [{port: 443, targetPort: 8443}]}",
        ),
        workload("Deployment", "hook", "", container, "volumes: [{name: certs, secret: {secretName: tls}}]")
            .replace("/tools:", "/webhook:"),
        app(),
    ];
    vec![objects.concat()]
}

fn app_pods(cluster: &Cluster) -> Vec<Value> {
    let pods = cluster.get("pods -l app=app")["items"].as_array().cloned().unwrap_or_default();
    pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
}

fn is_mutated(cluster: &Cluster, _: &str) -> bool {
    matches!(&app_pods(cluster)[..], [pod] if pod["metadata"]["annotations"]["seen-by-hook"] == "yes" && pod["status"]["phase"] == "Running")
}

const ONLY_APP: &str = "objectSelector: {matchLabels: {app: app}}";
const CASES: [Case; 6] = [
    Case {
        name: "a plain Deployment",
        inputs: |_| vec![app()],
        is_right: |cluster, _| cluster.get("deploy app")["status"]["availableReplicas"] == 1,
    },
    Case {
        name: "a CRD with its resource",
        inputs: |namespace| {
            vec![
                widget_crd(&format!("{namespace}.test"), "Namespaced", "")
                    + &widget(&format!("{namespace}.test"), "w", "")
                    + &app(),
            ]
        },
        is_right: |cluster, namespace| {
            cluster.try_kubectl(&format!("get widgets.{namespace}.test w")).code == Some(0)
        },
    },
    Case {
        name: "a fail-open webhook",
        inputs: |namespace| with_webhook(namespace, "Ignore", ONLY_APP),
        is_right: is_mutated,
    },
    Case {
        name: "a fail-closed webhook",
        inputs: |namespace| with_webhook(namespace, "Fail", ONLY_APP),
        is_right: is_mutated,
    },
    Case {
        name: "one that matches its own pods",
        inputs: |namespace| with_webhook(namespace, "Fail", ""),
        is_right: is_mutated,
    },
    Case {
        name: "a changed ConfigMap",
        inputs: |_| {
            ["one", "two"]
                .map(|value| {
                    config_map("c", &format!("V: {value}"))
                        + &workload("Deployment", "app", "", "envFrom: [{configMapRef: {name: c}}]", "")
                })
                .into()
        },
        is_right: |cluster, _| cluster.try_kubectl("exec deploy/app -- env").stdout.contains("V=two"),
    },
];

fn succeeds(tool: &str, cluster: &Cluster, namespace: &str) -> bool {
    let outcome = match tool {
        "kubectl" => match cluster.try_kubectl("apply --server-side -f chart/templates") {
            applied if applied.code == Some(0) => {
                cluster.try_kubectl("rollout status deployment --timeout 30s")
            }
            refused => refused,
        },
        "helm" => Outcome::of(&mut cluster.program(
            &tools::install(&tools::HELM).join("helm"),
            &format!("upgrade --install r chart -n {namespace} --wait --timeout 30s"),
        )),
        _ => cluster.settle("apply -f chart/templates --timeout 30s"),
    };
    outcome.code == Some(0)
}

fn main() {
    println!("{:30} {}", "", TOOLS.map(|tool| format!("{tool:14}")).concat());
    for (index, case) in CASES.iter().enumerate() {
        let trial = |tool: &str| {
            let namespace = format!("{tool}-{index}");
            let Some(cluster) = Cluster::with_kubelet(SETTLE, &namespace) else { return "skipped" };
            cluster.import_image(
                "example.test/webhook:1",
                &Path::new(SETTLE).with_file_name("examples/test-webhook"),
            );
            cluster.write("chart/Chart.yaml", "apiVersion: v2\nname: bench\nversion: 1.0.0\n");
            let apply = |input: &String| {
                // A document that starts with a brace would be taken for JSON.
                cluster.write("chart/templates/all.yaml", input.replace("---\n{", "---\n!!map {"));
                succeeds(tool, &cluster, &namespace)
            };
            match ((case.inputs)(&namespace).iter().all(apply), (case.is_right)(&cluster, &namespace)) {
                (true, true) => "right",
                (true, false) => "false exit 0",
                (false, _) => "fails",
            }
        };
        println!("{:30} {}", case.name, TOOLS.map(|tool| format!("{:14}", trial(tool))).concat());
    }
}
