//! A set's history, and going back in it.

mod recording;

use serde_json::Value;
use settle_core::Json;
use settle_testbed::Sandbox;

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
    use settle_testbed::manifests::{gate, job};
    job(name, "activeDeadlineSeconds: 1", "", &gate("never"))
}
