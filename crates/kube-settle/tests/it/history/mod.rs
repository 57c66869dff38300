//! A set's history, and going back in it.

mod kill;
mod on_failure;
mod recording;
mod rollback;

use serde_json::Value;
use settle_core::Json;
use settle_testbed::{Sandbox, manifests::*};

/// Returns the revisions that `settle history` lists for a set, which `subject` names by its flags.
pub(crate) fn revisions(sandbox: &Sandbox, subject: &str) -> Vec<Value> {
    let events = sandbox.settle(&format!("history {subject} -o json")).exits(0).events();
    events.into_iter().filter(|event| event["event"] == "revision").collect()
}

/// Returns each revision as its number and its outcome, such as `2 failed`.
pub(crate) fn outcomes(sandbox: &Sandbox, subject: &str) -> Vec<String> {
    let describe = |revision: &Value| format!("{} {}", revision["revision"], revision["outcome"].text());
    revisions(sandbox, subject).iter().map(describe).collect()
}

/// Returns a Job that fails at once on any node, since its deadline passes while it cannot be scheduled.
pub(crate) fn failing_job(name: &str) -> String {
    job(name, "activeDeadlineSeconds: 1", "", &gate("never"))
}

/// Returns a web server with its Service and its config. It serves the `greeting` that it has started with, and exits at once
/// if that is `bad`, or if it `crashes`. When told to stop, it serves on until its Service has dropped it.
fn shop(greeting: &str, crashes: bool) -> String {
    let start = if crashes { "echo out of memory; exit 3" } else { "true" };
    let script = format!(
        "{start}; [ $GREETING != bad ] || {{ echo cannot greet; exit 4; }}; \
         echo $GREETING >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
    );
    let container = format!(
        "command: [sh, -c, '{script}'], envFrom: [{{configMapRef: {{name: settings}}}}], \
         readinessProbe: {{periodSeconds: 1, tcpSocket: {{port: 8080}}}}"
    );
    // A run waits for a crashing container to recover, unless its Deployment gives up.
    let patience = if crashes || greeting == "bad" { 20 } else { 600 };
    let server = workload(
        "Deployment",
        "web",
        &format!("replicas: 2, progressDeadlineSeconds: {patience}"),
        &container,
        "",
    );
    config_map("settings", &format!("GREETING: {greeting}"))
        + &server.replace("terminationGracePeriodSeconds: 1", "terminationGracePeriodSeconds: 5")
        + &service("web")
}
