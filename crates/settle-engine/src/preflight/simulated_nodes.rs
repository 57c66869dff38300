//! Refuses what cannot work on simulated nodes, and a rehearsal on real ones.

use settle_core::{
    Error, Json, Problem, Result, admission, kinds, plan::Plan, simulated_nodes::SIMULATED_LABEL, text::count,
};
use settle_kube::{Client, Resource};

use crate::options::{RunMode, RunOptions};

const NO_POD: &str = "a pod would serve it, and simulated nodes run no containers";

/// Returns an error at once if the run could only end in waiting for a webhook, an APIService or a check that no pod will serve.
pub(crate) fn check_simulated_nodes(plan: &Plan, mode: RunMode, options: &RunOptions) -> Result<()> {
    let RunOptions { policy, checks, has_simulated_nodes, .. } = options;
    check_rehearsal(policy.rehearse, *has_simulated_nodes)?;
    if policy.rehearse || !has_simulated_nodes || !mode.writes() {
        return Ok(());
    }

    let mut problems = Vec::new();
    for (step, object) in
        plan.objects.iter().enumerate().filter(|(_, object)| admission::is_served_by_pods(&object.body))
    {
        let is_awaited = mode.needs_readiness() || plan.edges.iter().any(|edge| edge.before == step);
        let webhooks = object.body["webhooks"].items();
        let skipped = || policy.skipped_webhooks.iter().map(String::as_str);
        let is_skipped = !webhooks.is_empty()
            && webhooks.iter().all(|webhook| admission::is_named(skipped(), &object.body, webhook));
        if is_awaited && !is_skipped && !policy.waives(object) {
            problems.push(Problem::new(object.id.clone(), Some(object.location.clone()), NO_POD.into()));
        }
    }
    let rules = policy.rules_with_waivers(|_| None);
    for check in checks.iter().filter(|check| mode.needs_readiness() && !rules.waives_by_name(&check.id)) {
        problems.push(Problem::new(check.id.clone(), check.location.clone(), NO_POD.into()));
    }
    Error::failed(format!(
        "{} cannot work on this cluster; nothing was applied",
        count(problems.len(), "object")
    ))
    .hint("pass --rehearse to apply the rest and leave these unregistered, or use real nodes")
    .unless_empty(problems)
}

/// Returns true if any node is labelled as simulated. Anyone can point a kubeconfig at a local cluster, and must then be
/// told what its verdicts are worth.
pub(crate) async fn finds_simulated_nodes(client: &Client) -> bool {
    let simulated = Resource::v1(kinds::NODE).in_namespace("").with_labels(SIMULATED_LABEL);
    client.any(&simulated).await.unwrap_or(false)
}

pub(crate) fn check_rehearsal(is_rehearsal: bool, has_simulated_nodes: bool) -> Result<()> {
    if is_rehearsal && !has_simulated_nodes {
        return Err(Error::input("--rehearse is only for simulated nodes")
            .hint("on a real cluster, webhooks are always registered"));
    }
    Ok(())
}
