//! Bring-up faults, with the same unannotated input for each tool: `cargo bench --bench faults`, as root.
//!
//! Each tool runs once, with the flags that make it wait as well as it can. What counts is the cluster's state when it
//! exits, on a real kubelet. The peers get a second try with the input prepared as an experienced user would.

#![expect(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its figures, or fails")]

use std::collections::BTreeSet;

use serde_json::{Value, json};
use settle_testbed::{Cluster, Identity, Outcome, manifests::*, tools};

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");
const TRIALS: usize = 3;
const CONTENDERS: [(&str, Form); 5] = [
    ("kubectl", Form::Plain),
    ("helm", Form::Plain),
    ("settle", Form::Plain),
    ("kubectl", Form::Prepared),
    ("helm", Form::Prepared),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Form {
    Plain,
    /// Split into stages that are applied and waited for in turn, or given a checksum annotation.
    Prepared,
}

struct Case {
    name: &'static str,
    /// Returns the inputs that are applied one after another, given the namespace.
    inputs: fn(&str, Form) -> Vec<String>,
    is_right: fn(&Cluster, &str) -> bool,
}

fn in_stages(stages: &[String], form: Form) -> Vec<String> {
    let first = if form == Form::Prepared { 1 } else { stages.len() };
    (first..=stages.len()).map(|count| stages[..count].concat()).collect()
}

fn app() -> String {
    deployment("app", "")
}

fn with_webhook(namespace: &str, policy: &str, selector: &str, form: Form) -> Vec<String> {
    let identity = Identity::self_signed(&format!("hook.{namespace}.svc"));
    let client = format!(
        "{{service: {{namespace: {namespace}, name: hook, path: /hook}}, caBundle: {}}}",
        identity.ca_bundle()
    );
    let container = "command: [test-webhook, serve, /certs], volumeMounts: [{name: certs, mountPath: /certs}], readinessProbe: {periodSeconds: 1, tcpSocket: {port: 8443}}";
    let backend = [
        secret("tls", &format!("tls.crt: {}, tls.key: {}", json!(identity.certificate), json!(identity.key))),
        object(
            "v1",
            "Service",
            "hook",
            "spec: {selector: {app: hook}, ports: [{port: 443, targetPort: 8443}]}",
        ),
        workload("Deployment", "hook", "", container, "volumes: [{name: certs, secret: {secretName: tls}}]")
            .replace("/tools:", "/webhook:"),
    ];
    let configuration = webhook(
        "Mutating",
        namespace,
        namespace,
        &client,
        "pods",
        &format!("failurePolicy: {policy}, {selector}"),
    );
    in_stages(&[backend.concat(), configuration, app()], form)
}

fn with_config(value: &str, form: Form) -> String {
    let app = workload("Deployment", "app", "", "envFrom: [{configMapRef: {name: c}}]", "");
    let checksum = format!("{{metadata: {{annotations: {{checksum: {value}}}, labels:");
    config_map("c", &format!("V: {value}"))
        + &if form == Form::Prepared { app.replace("{metadata: {labels:", &checksum) } else { app }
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
        inputs: |_, _| vec![app()],
        is_right: |cluster, _| cluster.get("deploy app")["status"]["availableReplicas"] == 1,
    },
    Case {
        name: "a CRD with its resource",
        inputs: |namespace, form| {
            let group = format!("{namespace}.test");
            in_stages(&[app() + &widget_crd(&group, "Namespaced", ""), widget(&group, "w", "")], form)
        },
        is_right: |cluster, namespace| {
            cluster.try_kubectl(&format!("get widgets.{namespace}.test w")).code == Some(0)
        },
    },
    Case {
        name: "a fail-open webhook",
        inputs: |namespace, form| with_webhook(namespace, "Ignore", ONLY_APP, form),
        is_right: is_mutated,
    },
    Case {
        name: "a fail-closed webhook",
        inputs: |namespace, form| with_webhook(namespace, "Fail", ONLY_APP, form),
        is_right: is_mutated,
    },
    Case {
        name: "one that matches its own pods",
        inputs: |namespace, form| with_webhook(namespace, "Fail", "", form),
        is_right: is_mutated,
    },
    Case {
        name: "a changed ConfigMap",
        inputs: |_, form| vec![with_config("one", form), with_config("two", form)],
        is_right: |cluster, _| cluster.try_kubectl("exec deploy/app -- env").stdout.contains("V=two"),
    },
];

fn run(tool: &str, cluster: &Cluster, namespace: &str) -> Outcome {
    match tool {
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
    }
}

fn trial(case: &Case, (tool, form): (&str, Form), namespace: &str) -> String {
    let cluster = Cluster::with_kubelet(SETTLE, namespace).unwrap();
    cluster.write("chart/Chart.yaml", "apiVersion: v2\nname: bench\nversion: 1.0.0\n");
    let failure = (case.inputs)(namespace, form).iter().find_map(|input| {
        // A document that starts with a brace would be taken for JSON.
        cluster.write("chart/templates/all.yaml", input.replace("---\n{", "---\n!!map {"));
        Some(run(tool, &cluster, namespace)).filter(|outcome| outcome.code != Some(0))
    });
    let result = match failure {
        Some(outcome) => format!("fails: {:.90}", outcome.stderr.lines().last().unwrap_or_default()),
        None if (case.is_right)(&cluster, namespace) => "right".into(),
        None => "false exit 0".into(),
    };
    cluster.kubectl("delete deployments --all");
    result
}

fn main() {
    // In its image, this program is the webhook.
    if std::env::args().nth(1).as_deref() == Some("serve") {
        return settle_testbed::webhook::main();
    }
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "images") else { return };
    std::fs::copy(std::env::current_exe().unwrap(), cluster.path("test-webhook")).unwrap();
    cluster.import_image("example.test/webhook:1", &cluster.path("test-webhook"));

    for (row, case) in CASES.iter().enumerate() {
        println!("== {}", case.name);
        for (column, contender) in CONTENDERS.into_iter().enumerate() {
            let results: Vec<String> = (0..TRIALS)
                .map(|round| trial(case, contender, &format!("n{row}-{column}-{round}")))
                .collect();
            let right = results.iter().filter(|result| *result == "right").count();
            let wrong = results.iter().filter(|result| *result != "right").cloned().collect::<BTreeSet<_>>();
            println!(
                "{:8} {:9} {right} of {TRIALS} right  {}",
                contender.0,
                format!("{:?}", contender.1),
                Vec::from_iter(wrong).join("; ")
            );
        }
    }
}
