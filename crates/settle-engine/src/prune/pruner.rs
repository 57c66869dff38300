//! Prunes members of a set from start to end: hooks, deletions, and the inventory.

use settle_core::{
    Class, Error, ObjectId, Problem, Result, credentials,
    desired::OwnerLabel,
    event::Reporter,
    inventory::Inventory,
    prune::{PruneDecision, PruneOptions},
    text::count,
};
use settle_kube::StoredInventory;

use super::{credentials::remove_injected_objects, hooks::ChartHooks};
use crate::{
    deletion::{Candidate, Decider, delete_in_stages},
    guard::RunGuard,
    releases::LeavingRelease,
};

/// Deletes `members` of the set whose lease `guard` holds, as far as the `decider` allows, and uninstalls the `leaving`
/// releases. The inventory forgets each only once it is gone, so a run that stops halfway can be run again.
pub(crate) async fn prune(
    decider: &mut Decider<'_>,
    guard: &RunGuard<'_>,
    inventory: &mut StoredInventory,
    members: &[ObjectId],
    leaving: &[LeavingRelease],
) -> Result<()> {
    let context = decider.context;
    warn_of_foreign_releases(leaving, context.reporter);
    let mut candidates = decider.decide(members).await?;
    let charts = ChartHooks::of_removed_charts(&candidates, leaving, inventory.get(), members)?;
    for hooks in &charts {
        decider.options.temporary.extend(hooks.object_ids()?);
        hooks.run_pre_delete(context, guard).await?;
    }
    if !charts.is_empty() {
        // A member that holds hooks is deleted last, so that a run which stops halfway can find them again.
        let mut rest = members.to_vec();
        rest.retain(|id| charts.iter().all(|hooks| hooks.member().as_ref() != Some(id)));
        candidates = decider.decide(&rest).await?;
    }
    let mut kept = delete_in_stages(decider, candidates).await?;
    for hooks in charts {
        hooks.run_post_delete(context, guard).await?;
        delete_hook_objects(decider, &hooks.object_ids()?).await?;
        let candidates = decider.decide(hooks.member().as_slice()).await?;
        kept.extend(delete_in_stages(decider, candidates).await?);
    }
    for release in leaving {
        context.bound_requests(release.delete_records(context.client)).await?;
    }

    if members.contains(&credentials::configuration_id()) {
        context.bound_requests(remove_injected_objects(context.client, context.reporter)).await?;
    }
    let forget = |inventory: &mut Inventory| {
        inventory.forget(members, &kept);
        inventory.releases.retain(|id, _| leaving.iter().all(|release| release.id != *id));
    };
    context.bound_requests(inventory.update(forget)).await
}

pub(crate) fn warn_of_foreign_releases(leaving: &[LeavingRelease], reporter: &Reporter) {
    for release in leaving {
        if let Some(revision) = release.foreign_revision {
            reporter.warn(format!(
                "someone else has upgraded the {} (revision {revision}), so it stays; `helm uninstall` removes it",
                release.id
            ));
        }
    }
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

/// Deletes hooks that were run outside the set. Those of a chart that is removed go whatever their delete policy says, since
/// nothing would remember them.
pub(crate) async fn delete_hook_objects(decider: &Decider<'_>, hooks: &[ObjectId]) -> Result<()> {
    let options =
        PruneOptions { owner_label: OwnerLabel::unnamed(), delete_data: false, ..decider.options.clone() };
    let mut decider = decider.with_options(options);
    let candidates = decider.decide(hooks).await?;
    delete_in_stages(&mut decider, candidates).await.map(drop)
}
