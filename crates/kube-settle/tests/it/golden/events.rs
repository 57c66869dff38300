//! Every kind of line that `-o json` prints, taken from real runs.
//!
//! Each test picks the lines that it expects and fails if one is missing. The snapshots hold their fields and values,
//! except that wording and values that depend on timing are replaced by their JSON type.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use settle_testbed::{
    Cluster, Fault, Outcome, Proxy, Sandbox,
    manifests::{config_map, deployment, gate, job, object, pod_spec, workload},
    tools, web,
};

use crate::SETTLE;

/// The fields whose values are wording for people, or differ from run to run.
const FREE_FIELDS: [&str; 8] =
    ["details", "diff", "hint", "lastTransitionTime", "message", "reason", "received", "total"];

/// The text of one snapshot.
#[derive(Default)]
struct Samples(String);

impl Samples {
    /// Adds the last of `events` that has all the fields of `wanted`.
    #[track_caller]
    fn add(&mut self, title: &str, events: &[Value], wanted: Value) {
        self.add_without(title, events, wanted, &[]);
    }

    /// The same, but the values at these JSON pointers are free to vary too.
    #[track_caller]
    fn add_without(&mut self, title: &str, events: &[Value], wanted: Value, pointers: &[&str]) {
        let wanted_fields = wanted.as_object().unwrap();
        let is_wanted = |event: &&Value| wanted_fields.iter().all(|(key, value)| event[key] == *value);
        let Some(event) = events.iter().rfind(is_wanted) else {
            panic!("no event matches {wanted} in {:#}", json!(events));
        };
        let mut event = event.clone();
        for pointer in pointers {
            let value = event.pointer_mut(pointer).unwrap();
            *value = type_of(value);
        }
        hide_free_fields(&mut event);
        event.sort_all_objects();
        self.0 += &format!("# {title}\n{event}\n\n");
    }
}

/// A stand-in that keeps only the JSON type of `value`.
fn type_of(value: &Value) -> Value {
    match value {
        Value::String(_) => json!("<string>"),
        Value::Number(number) if number.is_u64() => json!("<integer>"),
        Value::Number(_) => json!("<number>"),
        Value::Array(items) => {
            let mut types: Vec<Value> = items.iter().map(type_of).collect();
            types.dedup();
            Value::Array(types)
        }
        other => other.clone(),
    }
}

fn hide_free_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            // In a condition and in an edge of a plan, the reason is a fixed word that programs match on.
            let has_fixed_reason = fields.contains_key("lastTransitionTime") || fields.contains_key("gate");
            for (key, value) in fields {
                let is_fixed = has_fixed_reason && key == "reason";
                if FREE_FIELDS.contains(&key.as_str()) && !is_fixed {
                    *value = type_of(value);
                } else {
                    hide_free_fields(value);
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(hide_free_fields),
        _ => {}
    }
}

/// Runs `settle` with `-o json`, and checks its exit code.
#[track_caller]
fn run(sandbox: &Sandbox, arguments: &str, code: i32) -> Vec<Value> {
    sandbox.settle(&format!("{arguments} -o json")).exits(code).events()
}

#[test]
fn applying_planning_and_pruning() {
    let cluster = Cluster::shared(SETTLE, "golden-apply");
    let mut samples = Samples::default();
    let lasting = [
        config_map("same", "a: b, a: b"),
        workload("Deployment", "web", "", "envFrom: [{configMapRef: {name: settings}}]", ""),
        config_map("waived", ""),
    ]
    .concat();
    let first = [
        config_map("settings", "color: red"),
        job("migrate", "", "args: [one]", ""),
        config_map("retired", ""),
        object("v1", "Namespace", "golden-apply-data", ""),
    ];
    let second =
        [config_map("settings", "color: blue"), job("migrate", "", "args: [two]", ""), config_map("new", "")];

    cluster.write("in.yaml", lasting.clone() + &first.concat());
    let events = run(&cluster, "apply -f in.yaml --name shop --waive configmap/waived", 0);
    samples.add("note", &events, json!({"event": "note"}));
    samples.add("warning", &events, json!({"event": "warning"}));
    samples.add("planned", &events, json!({"event": "planned"}));
    samples.add("created", &events, json!({"event": "object", "name": "web"}));
    samples.add("created, without a namespace", &events, json!({"event": "object", "kind": "Namespace"}));
    samples.add("ready", &events, json!({"event": "verdict", "name": "same"}));
    samples.add("ready on simulated nodes", &events, json!({"event": "verdict", "name": "web"}));
    samples.add("unverified", &events, json!({"event": "verdict", "verdict": "unverified"}));
    samples.add("summary of a first apply", &events, json!({"event": "summary"}));

    cluster.write("in.yaml", lasting + &second.concat());
    let events = run(&cluster, "plan -f in.yaml --name shop --exit-code", 4);
    for action in ["create", "update", "recreate", "restart", "prune", "keep"] {
        samples.add(&format!("plan to {action}"), &events, json!({"event": "change", "action": action}));
    }
    samples.add("plan to do nothing", &events, json!({"event": "change", "name": "same"}));
    samples.add("summary of a plan", &events, json!({"event": "summary"}));

    let events = run(&cluster, "apply -f in.yaml --name shop --prune", 0);
    samples.add("updated", &events, json!({"event": "object", "name": "settings"}));
    samples.add("updated, with a reason", &events, json!({"event": "object", "name": "web"}));
    samples.add("unchanged", &events, json!({"event": "object", "name": "same"}));
    samples.add("deleted", &events, json!({"event": "object", "name": "retired"}));
    samples.add("kept", &events, json!({"event": "object", "action": "kept"}));
    samples.add("summary of a second apply", &events, json!({"event": "summary"}));
    insta::assert_snapshot!(samples.0);
}

#[test]
fn the_order_of_a_plan() {
    let sandbox = Sandbox::new(SETTLE);
    let mut samples = Samples::default();
    let web = workload("Deployment", "web", "", "envFrom: [{configMapRef: {name: settings}}]", "");
    sandbox.write("web.yaml", web + &config_map("settings", ""));
    sandbox.write("later.yaml", config_map("later", ""));
    let addons = "{name: web, manifests: [web.yaml]}, {name: later, manifests: [later.yaml], needs: [web]}";
    sandbox.cluster_file("shop", &format!("{{addons: [{addons}]}}"));

    let events = run(&sandbox, "plan -f web.yaml --offline", 0);
    samples.add("manifests", &events, json!({"event": "plan"}));
    let events = run(&sandbox, "plan -f shop.yaml", 0);
    samples.add("addons, with a milestone", &events, json!({"event": "plan"}));
    samples.add("a change to the cluster itself", &events, json!({"event": "operation"}));
    insta::assert_snapshot!(samples.0);
}

#[test]
fn the_words_in_the_edges_of_a_plan() {
    tools::install(&tools::HELM);
    let sandbox = Sandbox::new(SETTLE);
    sandbox.write("every_edge.yaml", include_str!("every_edge.yaml"));
    sandbox.write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    let hook = config_map("hook, annotations: {helm.sh/hook: pre-install}", "");
    sandbox.write("chart/templates/all.yaml", hook + &config_map("ordinary", "") + &deployment("app", ""));
    let addons =
        "{name: base, manifests: [every_edge.yaml]}, {name: chart, helm: {chart: ./chart}, needs: [base]}";
    sandbox.cluster_file("shop", &format!("{{addons: [{addons}]}}"));

    let events = run(&sandbox, "plan -f shop.yaml --offline", 0);
    let plan = events.iter().find(|event| event["event"] == "plan").unwrap();
    let words = |field: &str| {
        let edges = plan["edges"].as_array().unwrap();
        let distinct: BTreeSet<&str> = edges.iter().map(|edge| edge[field].as_str().unwrap()).collect();
        Vec::from_iter(distinct).join(" ")
    };
    assert_eq!(words("gate"), "applied created ready registered");
    assert_eq!(
        words("reason"),
        "apiService backend beforeWebhook claim class config conversion definition dependsOn hook limits member \
         namespace needs optionalConfig permissions policy registrar role serviceAccount syncWave webhook"
    );
}

#[test]
fn charts() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "golden-charts") else { return };
    tools::install(&tools::HELM);
    cluster.write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    cluster.write("chart/templates/NOTES.txt", "Welcome.\n");
    let spec = format!("spec: {}", pod_spec("command: [echo, passed]", "restartPolicy: Never"));
    cluster.write(
        "chart/templates/test.yaml",
        object("v1", "Pod", "test, annotations: {helm.sh/hook: test}", &spec),
    );

    let mut samples = Samples::default();
    samples.add("notes", &run(&cluster, "apply --chart ./chart --name shop", 0), json!({"event": "notes"}));
    samples.add("a test's log", &run(&cluster, "test --name shop", 0), json!({"event": "log"}));
    insta::assert_snapshot!(samples.0);
}

#[test]
fn history_and_rollback() {
    let cluster = Cluster::shared(SETTLE, "golden-history");
    let mut samples = Samples::default();
    for color in ["red", "blue"] {
        cluster.write("in.yaml", config_map("settings", &format!("color: {color}")));
        run(&cluster, "apply -f in.yaml --name shop", 0);
    }
    let events = run(&cluster, "rollback --name shop --yes", 0);
    for event in ["rollback", "change", "recorded"] {
        samples.add(event, &events, json!({"event": event}));
    }
    samples.add_without("chain", &events, json!({"event": "chain"}), &["/links/0/seconds"]);
    samples.add_without(
        "revision",
        &run(&cluster, "history --name shop", 0),
        json!({"event": "revision"}),
        &["/time"],
    );
    samples.add_without("set", &run(&cluster, "list", 0), json!({"event": "set"}), &["/last/time"]);
    insta::assert_snapshot!(samples.0);
}

#[test]
fn errors() {
    let cluster = Cluster::shared(SETTLE, "golden-errors");
    let mut samples = Samples::default();

    let events = run(&cluster, "apply -f absent.yaml", 2);
    samples.add("bad input", &events, json!({"event": "error"}));
    samples.add("summary of a failure", &events, json!({"event": "summary"}));

    cluster.cluster_file("typo", "{adons: []}");
    let events = run(&cluster, "plan -f typo.yaml", 2);
    samples.add("with a place and a hint", &events, json!({"event": "error"}));

    let after = |name: &str, other: &str| {
        let dependency =
            format!("config.kubernetes.io/depends-on: /namespaces/golden-errors/ConfigMap/{other}");
        format!("{name}, annotations: {{{dependency}}}")
    };
    cluster.write("cycle.yaml", config_map(&after("a", "b"), "") + &config_map(&after("b", "a"), ""));
    let events = run(&cluster, "apply -f cycle.yaml", 2);
    samples.add("with details", &events, json!({"event": "error"}));

    // The API server refuses a key with a space in it.
    cluster.write("refused.yaml", config_map("bad", "'a b': c") + &config_map(&after("held", "bad"), ""));
    let events = run(&cluster, "apply -f refused.yaml", 1);
    samples.add("with a problem that holds an object back", &events, json!({"event": "error"}));

    let events = run(&cluster, "status configmap/absent", 3);
    samples.add("not ready", &events, json!({"event": "error"}));
    insta::assert_snapshot!(samples.0);
}

#[test]
fn waiting() {
    let cluster = Cluster::shared(SETTLE, "golden-wait");
    let mut samples = Samples::default();

    cluster.put(&deployment("stuck", &gate("golden-never")));
    let mut wait = cluster.start("wait deployment/stuck -o json");
    wait.until_it_says(r#""kind":"Pod""#);
    cluster.kubectl("patch deployment stuck --patch {\"spec\":{\"replicas\":0}}");
    let mut events = wait.finish().exits(0).events();
    // Once the pod has gone, a last diagnosis may say that no cause is left.
    events.retain(|event| event["causes"] != json!([]));
    samples.add("pending", &events, json!({"event": "verdict", "verdict": "pending"}));
    samples.add_without("diagnosis", &events, json!({"event": "diagnosis"}), &["/causes/0/name"]);

    cluster.put(&config_map("leaves, labels: {group: a}", ""));
    cluster.put(&config_map("stays, labels: {group: a}", "done: 'yes'"));
    let mut wait = cluster.start("wait configmaps -l group=a --for jsonpath={.data.done}=yes -o json");
    wait.until_it_says(r#""name":"leaves""#);
    cluster.kubectl("delete configmap leaves");
    let events = wait.finish().exits(0).events();
    samples.add("deselected", &events, json!({"event": "deselected", "name": "leaves"}));
    insta::assert_snapshot!(samples.0);
}

#[test]
fn a_cluster_and_its_api_server() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let mut samples = Samples::default();

    cluster.cluster_file("test", "{ready: {stableFor: 0s}, pools: [{name: node, count: 2}]}");
    let events = run(&cluster, "status -f test.yaml", 3);
    samples.add("a change is left", &events, json!({"event": "phase"}));
    let events = run(&cluster, "up -f test.yaml", 0);
    let in_flight: Vec<Value> =
        events.iter().filter(|event| event.get("operation").is_some()).cloned().collect();
    samples.add("an operation is in flight", &in_flight, json!({"event": "phase"}));
    samples.add("ready", &events, json!({"event": "phase"}));
    samples.add("the cluster's verdict", &events, json!({"event": "cluster"}));
    samples.add("summary with a phase", &events, json!({"event": "summary"}));

    let proxy = Proxy::start(&cluster, "proxied", "h2");
    let mut wait = cluster.start("wait configmap/late --kubeconfig proxied -o json");
    wait.until_it_says(r#""event":"verdict""#);
    proxy.inject(Fault::Status(503));
    wait.until_it_says(r#""available":false"#);
    proxy.heal();
    wait.until_it_says(r#""available":true"#);
    cluster.put(&config_map("late", ""));
    let events = wait.finish().exits(0).events();
    samples.add("the API server is away", &events, json!({"event": "api", "available": false}));
    samples.add("the API server is back", &events, json!({"event": "api", "available": true}));
    insta::assert_snapshot!(samples.0);
}

#[test]
fn real_nodes() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "golden-real") else { return };
    let mut samples = Samples::default();

    cluster.write("in.yaml", job("fails", "backoffLimit: 0", "command: [sh, -c, 'echo sorry; exit 1']", ""));
    let events = run(&cluster, "apply -f in.yaml", 1);
    samples.add("failed", &events, json!({"event": "verdict"}));
    samples.add_without(
        "a cause with a log",
        &events,
        json!({"event": "error"}),
        &["/problems/0/causes/0/name"],
    );

    cluster.put(&config_map("there", ""));
    let events = run(&cluster, "wait configmap/there --nodes 1", 0);
    samples.add("the cluster's verdict", &events, json!({"event": "cluster"}));
    insta::assert_snapshot!(samples.0);
}

#[test]
fn downloading() {
    let sandbox = Sandbox::new(SETTLE);
    let mut samples = Samples::default();
    sandbox.cluster_file("shop", "{}");
    // The download is reported before its checksum turns out to be wrong, so no cluster is started.
    let mirror = web::serve(|_| web::response("200 OK", b"not a package"));
    let mut up = sandbox.command("up -f shop.yaml -o json");
    up.env("SETTLE_CACHE", "empty-cache").env("SETTLE_MIRROR", mirror);
    let events = Outcome::of(&mut up).exits(1).events();
    samples.add_without("download", &events, json!({"event": "download"}), &["/name"]);
    insta::assert_snapshot!(samples.0);
}

#[test]
fn provisioning() {
    let sandbox = Sandbox::new(SETTLE);
    let mut samples = Samples::default();
    // The first step's condition fails once, and holds from then on.
    let first = "{name: first, waitFor: {command: 'test -e asked || ! touch asked'}, run: 'true'}";
    sandbox.cluster_file("machine", &format!("{{provision: [{first}, {{name: second, run: 'false'}}]}}"));
    let provision = "provision -f machine.yaml --state-dir journal";

    let events = run(&sandbox, provision, 1);
    for state in ["waiting", "running", "done", "failed"] {
        samples.add(state, &events, json!({"event": "step", "state": state}));
    }
    let events = run(&sandbox, provision, 1);
    samples.add("skipped", &events, json!({"event": "step", "state": "skipped"}));
    let events = run(&sandbox, &format!("{provision} --show"), 0);
    samples.add_without("journal", &events, json!({"event": "journal", "step": "first"}), &["/standing"]);
    insta::assert_snapshot!(samples.0);
}
