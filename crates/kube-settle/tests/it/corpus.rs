//! Real addons, unmodified, each on a fresh cluster.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use settle_core::{
    event::Reporter,
    manifest,
    plan::{Addon, Plan, Reason},
};
use settle_testbed::{Cluster, Outcome, Sandbox, corpus};

use crate::SETTLE;

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

/// Returns how many applies the API server has counted, less those to Jobs. A Job that deletes itself before it
/// is seen to finish is rightly applied again.
fn applies_except_to_jobs(cluster: &Cluster) -> u64 {
    let labels = ["apiserver_request_total{", r#"verb="APPLY""#, r#"resource="jobs""#, r#"subresource="""#];
    let metrics = cluster.kubectl("get --raw /metrics");
    let job_counters = metrics.lines().filter(|line| labels.iter().all(|label| line.contains(label)));
    let to_jobs: u64 =
        job_counters.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    cluster.applies().saturating_sub(to_jobs)
}

/// Returns how many Jobs the set's inventory records as completed.
fn recorded_completions(cluster: &Cluster) -> u64 {
    let parent = cluster.get("configmap settle-set-addon");
    parent["data"]["inventory.json"].as_str().unwrap().matches(r#""completed":"#).count() as u64
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn usage_comes_after_the_webhooks_of_its_addon() {
    let addons = corpus("addons");
    let sandbox = Sandbox::new(SETTLE);
    let mut waiting = Vec::new();
    for addon in children(&addons) {
        let plan = Outcome::of(sandbox.command("plan --offline -R -f").arg(&addon))
            .exits(0)
            .never_says("will not see");
        let blocks = plan.stdout.replace("\n  ", " ");
        let usage = blocks
            .lines()
            .filter(|block| block.contains("/usage/") && block.contains("a webhook that intercepts"));
        waiting.extend(usage.map(|block| {
            format!("{}: {}\n", addon.file_name().unwrap().display(), block.split(" (").next().unwrap())
        }));
    }
    insta::assert_snapshot!(waiting.concat());
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn every_pair_plans_and_no_network_plugin_waits_for_a_webhook() {
    let addons = corpus("addons");
    let (addons, reporter) = (children(&addons), Reporter::silent());
    let read = |addon: &PathBuf| {
        let files = children(addon)
            .into_iter()
            .flat_map(|path| if path.is_dir() { children(&path) } else { vec![path] });
        let decode = |file: PathBuf| {
            manifest::decode(&file.to_string_lossy(), &fs::read(&file).unwrap(), &reporter).unwrap()
        };
        let mut objects: Vec<_> = files.flat_map(decode).collect();
        // Schemas are most of the bytes, and bear on no edge.
        for versions in
            objects.iter_mut().filter_map(|object| object.body.pointer_mut("/spec/versions")?.as_array_mut())
        {
            versions.iter_mut().for_each(|version| version["schema"] = Value::Null);
        }
        Addon {
            name: addon.file_name().unwrap().display().to_string(),
            namespace: "default".into(),
            objects,
            ..Addon::default()
        }
    };
    let addons: Vec<Addon> = addons.iter().map(read).collect();
    let mut waits = 0;
    for (index, first) in addons.iter().enumerate() {
        for second in addons[..index]
            .iter()
            .filter(|second| [&*first.name, &second.name] != ["metrics-server", "kube-prometheus"])
        {
            let loose = Addon {
                name: String::new(),
                objects: [first.objects.clone(), second.objects.clone()].concat(),
                ..first.clone()
            };
            for input in [vec![first.clone(), second.clone()], vec![loose]] {
                let plan = Plan::new(input, |_| None, &[], &reporter)
                    .unwrap_or_else(|error| panic!("{} and {}: {error:?}", first.name, second.name));
                for edge in plan
                    .edges
                    .iter()
                    .filter(|edge| matches!(edge.reason, Reason::Webhook | Reason::Registrar))
                {
                    let file = &plan.objects[edge.after].location.file;
                    let is_network =
                        ["/calico/", "/flannel/", "/tigera-operator/"].iter().any(|name| file.contains(name));
                    assert!(!is_network, "{} waits for {}", plan.label(edge.after), plan.label(edge.before));
                    waits += 1;
                }
            }
        }
    }
    assert!(waits > 0);
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn every_addon_applies_on_the_first_try_and_then_needs_no_write() {
    let addons = corpus("addons");
    let mut addons = children(&addons);
    // Each needs a cluster of its own. These come first, since they have the most ways to go wrong.
    addons.sort_by_key(|addon| {
        !["argo-cd", "cert-manager", "ingress-nginx", "knative-serving"]
            .iter()
            .any(|name| addon.ends_with(name))
    });
    for addon in addons.into_iter().take(settle_testbed::rounds(4)) {
        let cluster = Cluster::fresh(SETTLE, "{}");
        let paths: Vec<PathBuf> =
            children(&addon).into_iter().filter(|path| !path.ends_with("usage")).collect();
        let apply = |flags: &str| {
            Outcome::of(cluster.command(&format!("apply --name addon -o json {flags} -R -f")).args(&paths))
        };
        // Its own resources need its webhook.
        let flags = if addon.ends_with("knative-serving") { "--no-wait --rehearse" } else { "--no-wait" };
        let applies_at_start = applies_except_to_jobs(&cluster);
        apply(flags).exits(0);
        let applies = applies_except_to_jobs(&cluster);
        assert!(applies > applies_at_start, "the API server must count the first run's applies");
        let completions = recorded_completions(&cluster);

        let second = apply(if addon.ends_with("argo-cd") { "" } else { flags }).exits(0);
        let is_write = |event: &Value| event["event"] == "object" && event["action"] != "unchanged";
        let written: Vec<_> = second.events().into_iter().filter(is_write).collect();
        // A Job may have deleted itself before it was seen to finish.
        assert!(written.iter().all(|event| event["kind"] == "Job"), "{}: {written:?}", addon.display());
        // Or this run may be the first to see a Job finish, and then writes that into the inventory.
        let new_completions = recorded_completions(&cluster) - completions;
        let new_applies = applies_except_to_jobs(&cluster) - applies;
        assert!(new_applies <= new_completions, "{}: {new_applies} applies", addon.display());

        // On simulated nodes, only a rehearsal gets its usage past its webhooks.
        cluster.kubectl("delete mutatingwebhookconfigurations,validatingwebhookconfigurations --all");
        cluster.kubectl("create namespace argocd");
        Outcome::of(cluster.command("apply --name addon --rehearse -R -f").arg(&addon)).exits(0);
    }
}
