//! Refuses what cannot work on simulated nodes, and a rehearsal on real ones.

use settle_core::{Error, Json, Problem, Result, admission, plan::Plan, text::count};

use crate::options::{RunMode, RunOptions};

const NO_POD: &str = "a pod would serve it, and simulated nodes run no containers";

/// Returns an error at once if the run could only end in waiting for a webhook, an APIService or a check that no pod will serve.
pub(crate) fn check_simulated_nodes(plan: &Plan, mode: RunMode, options: &RunOptions) -> Result<()> {
    let RunOptions { policy, checks, has_simulated_nodes, .. } = options;
    if policy.rehearse && !has_simulated_nodes {
        return Err(Error::input("--rehearse is only for simulated nodes")
            .hint("on a real cluster, webhooks are always registered"));
    }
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
