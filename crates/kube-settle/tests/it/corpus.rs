//! Real addons, unmodified, each on a fresh cluster.

use std::path::{Path, PathBuf};

use settle_testbed::{Cluster, Outcome, Sandbox, corpus};

use crate::SETTLE;

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

#[test]
fn every_addon_plans_offline() {
    let Some(addons) = corpus("addons") else { return };
    let sandbox = Sandbox::new(SETTLE);
    for addon in children(&addons) {
        Outcome::of(sandbox.command("plan --offline -R -f").arg(addon)).exits(0).says(" edges");
    }
}

#[test]
fn every_addon_applies_on_the_first_try_and_then_needs_no_write() {
    let Some(addons) = corpus("addons") else { return };
    for addon in children(&addons) {
        let cluster = Cluster::fresh(SETTLE, "{}");
        let paths: Vec<PathBuf> =
            children(&addon).into_iter().filter(|path| !path.ends_with("usage")).collect();
        let apply = |flags: &str| {
            Outcome::of(cluster.command(&format!("apply --name addon -o json {flags} -R -f")).args(&paths))
        };
        let first = apply("--no-wait");
        if addon.ends_with("knative-serving") {
            first.exits(1).says("webhook.serving.knative.dev is served by a pod");
            continue;
        }
        first.exits(0);

        let applies = cluster.applies();
        let second = apply(if addon.ends_with("argo-cd") { "" } else { "--no-wait" }).exits(0);
        let is_write =
            |event: &serde_json::Value| event["event"] == "object" && event["action"] != "unchanged";
        let written: Vec<_> = second.events().into_iter().filter(is_write).collect();
        // A Job may have deleted itself before it was seen to finish.
        assert!(written.iter().all(|event| event["kind"] == "Job"), "{}: {written:?}", addon.display());
        let has_jobs = second.stdout.contains(r#""kind":"Job""#);
        assert!(has_jobs || cluster.applies() == applies, "{}", addon.display());
    }
}
