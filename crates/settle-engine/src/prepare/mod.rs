//! Turns a caller's options into a run. Every check that can refuse the input comes before the first change.

mod checked_plan;
mod former_readings;
mod records;
mod rights;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use settle_core::{ObjectId, Result, event::Reporter, inventory::Inventory, text::count};
use settle_kube::{cache::Cache, webhook_probe};

use self::{checked_plan::CheckedPlan, rights::Outline};
pub(crate) use self::{
    checked_plan::Prepared,
    former_readings::keep_former_readings,
    records::{load_digest_key, read_inventory},
};
use crate::{
    apply::ApplierOptions,
    guard::RunGuard,
    history::{Draft, Historian},
    options::{ApplyOptions, RunContext, RunError, RunMode, RunOptions},
    preflight::{self, Forecast},
};

/// Prepares a run that writes nothing.
pub(crate) async fn prepare_to_observe<'a>(
    context: RunContext<'a>,
    guard: &RunGuard<'_>,
    mode: RunMode,
    options: RunOptions,
) -> Result<Prepared<'a>> {
    let prepare = async {
        let mut checked = CheckedPlan::new(context, mode, options).await?;
        checked.read_leaving_releases(context.client, &[]).await?;
        let to_prune = checked.inventory.dropped(&checked.plan, &[], false);
        let decider = checked.decider(context, &to_prune, &ApplyOptions::default());
        let applier = checked.applier_options(to_prune, checked.digest_key(context.client, false).await);
        Ok(checked.start(context, guard, applier, Cache::new(context.client), decider))
    };
    context.bound_requests(prepare).await
}

/// Prepares a run that writes. It takes the set's lease, dry-runs every change, and then records the plan's objects in the
/// inventory, so that the next run knows of them even if this one is killed. Only the namespaces that `check_namespaces`
/// returns are created before that.
pub(crate) async fn prepare_to_apply<'a>(
    context: RunContext<'a>,
    guard: &RunGuard<'_>,
    mut options: RunOptions,
    apply: &ApplyOptions,
) -> Result<Prepared<'a>, RunError> {
    let RunContext { client, reporter, .. } = context;
    let mode = if apply.wait { RunMode::ApplyAndWait } else { RunMode::ApplyOnly };
    if !apply.wait {
        options.cluster = None;
        options.policy.strict = false;
    }
    let mut draft = Draft::of(&options);
    let mut checked = context.bound_requests(CheckedPlan::new(context, mode, options)).await?;
    let set = checked.options.set.as_ref();
    let (missing_namespaces, may_do_anything, _) = futures::try_join!(
        preflight::missing_namespaces(context, &checked.plan, set),
        context.bound_requests(preflight::may_do_anything(client).map(Ok)),
        // A run that was killed may have left its probe webhooks behind.
        context.bound_requests(webhook_probe::delete_probes(client, None).map(Ok)),
    )?;
    if set.is_some_and(|set| missing_namespaces.contains(&set.parent.namespace)) {
        // An inventory that was read while its namespace was being deleted has gone with it.
        checked.inventory = Inventory::default();
    }

    let CheckedPlan { plan, discovery, inventory, options, .. } = &checked;
    let owner_label = checked.owner_label();
    let ownership = preflight::check_ownership(client, plan, discovery, &owner_label, inventory, apply.adopt);
    draft.adopted = context.bound_requests(ownership).await?;
    // Nobody is asked a question while the run holds the lease, unless the answer has changed by then.
    let mut confirmed = BTreeSet::new();
    let mut to_prune = checked.members_to_prune(context, apply, &mut confirmed).await?;
    let new_namespaces = preflight::check_namespaces(
        &missing_namespaces,
        plan,
        options.set.as_ref(),
        &options.bundle.namespaces,
    )?;
    if !may_do_anything {
        let outline = Outline {
            checked: &checked,
            apply,
            to_prune: &to_prune,
            adopted: &draft.adopted,
            missing_namespaces: &missing_namespaces,
            creates_namespaces: !new_namespaces.is_empty(),
        };
        context.bound_requests(Box::pin(outline.check_rights(context))).await?;
    }

    // The lease comes before the dry runs, so that no other run makes them stale. It cannot while its namespace is missing.
    let is_lease_late =
        options.set.as_ref().is_some_and(|set| new_namespaces.contains(&set.parent.namespace));
    let mut stored = None;
    if !is_lease_late {
        stored = checked.lock(context, guard, &apply.only).await?;
        to_prune = checked.members_to_prune(context, apply, &mut confirmed).await?;
    }
    let mut cache = Cache::new(client);
    let dry_run = checked.dry_run(context, apply, &to_prune, &mut cache, !draft.adopted.is_empty());
    let (Forecast { handovers, changing, matching_versions }, mut digest_key) =
        context.bound_requests(dry_run).await?;

    let created_early =
        context.bound_requests(preflight::create_namespaces(context, &checked.plan, &new_namespaces)).await?;
    if is_lease_late {
        stored = checked.lock(context, guard, &apply.only).await?;
        to_prune = checked.members_to_prune(context, apply, &mut confirmed).await?;
        cache = Cache::new(client);
    }
    if !apply.wait && !to_prune.is_empty() {
        reporter.note("there is something to prune, so this run waits until the rest is ready");
        checked.mode = RunMode::ApplyAndWait;
    }
    let will_change = !changing.is_empty() || checked.changes_members_or_releases(&to_prune);
    draft.had_members = stored.as_ref().is_some_and(|stored| !stored.get().members.is_empty());
    if let Some(stored) = &mut stored {
        context.bound_requests(stored.update(|inventory| checked.record_intent(inventory, apply))).await?;
        checked.inventory = stored.get().clone();
    }
    if !apply.prune {
        warn_of_dropped_members(
            &checked.inventory.dropped(&checked.plan, &apply.only, apply.delete_data),
            reporter,
        );
    }
    if !apply.only.is_empty() {
        warn_of_former_addons(&checked, apply, reporter);
    }
    reporter.planned(checked.plan.objects.len());

    if digest_key.is_none() {
        digest_key = context.bound_requests(async { Ok(checked.digest_key(client, true).await) }).await?;
    }
    draft.other_members = checked.inventory.unplanned(&checked.plan, &to_prune);
    let historian = checked.history.take().map(|history| Historian::new(history, draft, apply));
    let decider = checked.decider(context, &to_prune, apply);
    let applier = ApplierOptions {
        matching_versions,
        created_early,
        handovers,
        adopt: apply.adopt,
        ..checked.applier_options(to_prune, digest_key)
    };
    Ok(Prepared {
        inventory: stored,
        historian,
        changing: will_change.then_some(changing),
        ..checked.start(context, guard, applier, cache, decider)
    })
}

fn warn_of_dropped_members(dropped: &[ObjectId], reporter: &Reporter) {
    if let Some(example) = dropped.first() {
        let how_many = count(dropped.len(), "object");
        reporter.warn(format!(
            "the input no longer has {how_many} of this set, such as {example}; --prune deletes them"
        ));
    }
}

/// Warns of members whose addon has left the file. No `--only` can name that addon, so they stay, and may be in a new
/// object's way.
fn warn_of_former_addons(checked: &CheckedPlan, apply: &ApplyOptions, reporter: &Reporter) {
    let mut former: BTreeMap<&String, usize> = BTreeMap::new();
    for id in checked.inventory.dropped(&checked.plan, &[], false) {
        let addon = &checked.inventory.members[&id].addon;
        if !apply.only.contains(addon) && !apply.left_out.contains(addon) {
            *former.entry(addon).or_default() += 1;
        }
    }
    for (addon, members) in former {
        let how_many = count(members, "object");
        reporter.warn(format!(
            "the file no longer has the addon {addon}, and --only leaves its {how_many} alone"
        ));
    }
}
