//! Prunes members of a set from start to end: hooks, deletions, and the inventory.

use settle_core::{
    Class, Error, ObjectId, Problem, Result, credentials,
    desired::OwnerLabel,
    inventory::Inventory,
    prune::{PruneDecision, PruneOptions},
    text::count,
};
use settle_kube::StoredInventory;

use super::{credentials::remove_injected_objects, hooks::ChartHooks};
use crate::{
    deletion::{Candidate, Decider, delete_in_stages},
    guard::RunGuard,
};

/// Deletes `members` of the set whose lease `guard` holds, as far as the `decider` allows. The inventory forgets a member
/// only once it is gone, so a run that stops halfway can be run again.
pub(crate) async fn prune(
    decider: &mut Decider<'_>,
    guard: &RunGuard<'_>,
    inventory: &mut StoredInventory,
    members: &[ObjectId],
) -> Result<()> {
    let context = decider.context;
    let mut candidates = decider.decide(members).await?;
    // These are the charts that go as a whole, each by the Secret that holds its delete hooks.
    let mut charts = Vec::new();
    for Candidate { id, live, decision, .. } in &candidates {
        if *decision == PruneDecision::Delete
            && let Some(hooks) = ChartHooks::of(live)?
            && whole_addon_goes(id, inventory.get(), members)
        {
            decider.options.temporary.extend(hooks.object_ids()?);
            charts.push((id.clone(), hooks));
        }
    }

    for (_, hooks) in &charts {
        hooks.run_pre_delete(context, guard).await?;
    }
    if !charts.is_empty() {
        // Each Secret is deleted last, so that a run which stops halfway can find the hooks again.
        let mut rest = members.to_vec();
        rest.retain(|id| charts.iter().all(|(secret, _)| secret != id));
        candidates = decider.decide(&rest).await?;
    }
    let mut kept = delete_in_stages(decider, candidates).await?;
    for (secret, hooks) in charts {
        hooks.run_post_delete(context, guard).await?;
        delete_hook_objects(decider, &hooks).await?;
        let candidates = decider.decide(&[secret]).await?;
        kept.extend(delete_in_stages(decider, candidates).await?);
    }

    if members.contains(&credentials::configuration_id()) {
        context.bound_requests(remove_injected_objects(context.client, context.reporter)).await?;
    }
    context.bound_requests(inventory.update(|inventory| inventory.forget(members, &kept))).await
}

/// Returns an error if any of these members would be removed. To a run that only looks, that is a change still to make.
pub(crate) fn refuse_leftovers(candidates: Vec<Candidate>) -> Result<()> {
    let problems: Vec<Problem> = candidates
        .into_iter()
        .filter(|candidate| !matches!(candidate.decision, PruneDecision::Keep(_)))
        .map(|candidate| Problem::new(candidate.id, None, "has left the file".into()))
        .collect();
    Error::new(Class::NotReady, format!("not ready: {} yet to be pruned", count(problems.len(), "object")))
        .unless_empty(problems)
}

/// Deletes the objects of a chart's delete hooks whatever their delete policy says, since nothing would remember them.
async fn delete_hook_objects(decider: &Decider<'_>, hooks: &ChartHooks) -> Result<()> {
    let options =
        PruneOptions { owner_label: OwnerLabel::unnamed(), delete_data: false, ..decider.options.clone() };
    let mut decider = decider.with_options(options);
    let candidates = decider.decide(&hooks.object_ids()?).await?;
    delete_in_stages(&mut decider, candidates).await.map(drop)
}

/// Returns true if every member of the addon that `id` belongs to is among `going`, or was spared by an earlier run.
fn whole_addon_goes(id: &ObjectId, inventory: &Inventory, going: &[ObjectId]) -> bool {
    let addon = inventory.members.get(id).map(|member| &member.addon);
    let mut members = inventory.members.iter().filter(|(_, member)| Some(&member.addon) == addon);
    members.all(|(id, member)| member.spared || going.contains(id))
}
