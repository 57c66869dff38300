//! Turns a stored revision into the options of the run that puts it back.

use std::collections::BTreeSet;

use settle_core::{
    Bundle, ObjectId, Result,
    chart::History,
    http_check::HttpCheck,
    inventory::Set,
    plan::Addon,
    revision::{Revision, StoredAddon},
};
use settle_kube::{StoredHistory, release_records};

use super::{exceptions, scope::Scope, since::Since};
use crate::{
    options::{ApplyOptions, Confirmation, RollbackOptions, RunContext, RunOptions, Waiver},
    prepare::read_inventory,
};

/// A run that takes a set back to a revision.
pub(super) struct Restoration {
    pub(super) options: RunOptions,
    pub(super) apply: ApplyOptions,
}

impl Restoration {
    /// Reads the `target` revision, and warns of all that cannot be undone. `base` says what counts as ready.
    pub(super) async fn read(
        context: RunContext<'_>,
        set: &Set,
        history: &StoredHistory,
        target: &Revision,
        base: RunOptions,
        rollback: &RollbackOptions,
    ) -> Result<Self> {
        let RunContext { client, reporter, .. } = context;
        let (mut content, inventory) =
            futures::try_join!(history.content(target), read_inventory(client, Some(set)))?;
        let since = Since::read(history, target, &content).await?;
        let scope = Scope::new(target, &content, &since, &inventory, &rollback.only, reporter)?;
        for job in since.jobs.iter().filter(|job| scope.has(job)) {
            reporter.warn(format!("{job} has been started since, and what it did is not undone"));
        }
        let recorded: BTreeSet<&ObjectId> = content.objects().map(|object| &object.id).collect();
        let is_unrecorded = |id: &&ObjectId| inventory.members.contains_key(id) && !recorded.contains(id);
        for id in since.adopted.iter().filter(is_unrecorded).filter(|id| scope.has(id)) {
            reporter.warn(format!("{id} stays as it is, since it was there before the set took it over"));
        }
        since.add_earlier_manifests(history, target, &mut content, |id| scope.has(id), reporter).await?;
        let moved = scope.take_moved(&mut content, reporter);

        let mut bundle = Bundle::default();
        for stored in content.addons.into_iter().filter(|addon| scope.included.contains(&addon.name)) {
            bundle.namespaces.extend(stored.creates_namespace.then(|| stored.namespace.clone()));
            bundle.addons.push(restore_addon(context, set, stored).await?);
        }
        let is_limited = !scope.left_out.is_empty();
        if is_limited {
            let others = history.content(since.newest).await?.addons.into_iter();
            let others = others.filter(|addon| scope.left_out.contains(&addon.name));
            bundle.other_addons = Some(others.map(|addon| addon.into_addon().0).collect());
        }
        let skipped = exceptions::protect_data(context, &mut bundle, &set.owner_label()).await?;

        let mut policy = base.policy;
        policy.waivers.extend(content.waivers.into_iter().map(|(kind, name)| Waiver { kind, name }));
        policy.rehearse |= content.is_rehearsal;
        let is_in_run = |check: &HttpCheck| !is_limited || bundle.has(&check.service);
        let checks = content.checks.into_iter().filter(is_in_run).collect();
        let apply = ApplyOptions {
            wait: true,
            prune: true,
            only: if is_limited { scope.included.into_iter().collect() } else { Vec::new() },
            left_out: scope.left_out.into_iter().collect(),
            adopt: rollback.adopt,
            confirmation: Confirmation::Given,
            spared: content.left_alone.into_iter().chain(since.adopted).chain(moved).chain(skipped).collect(),
            origin: rollback.origin.clone(),
            rollback_to: Some(target.number),
            ..ApplyOptions::default()
        };
        Ok(Self { options: RunOptions { bundle, checks, policy, ..base }, apply })
    }
}

/// Returns a stored addon. If it is a chart, it has the next record of its release, and the hooks that go with that.
async fn restore_addon(context: RunContext<'_>, set: &Set, stored: StoredAddon<'static>) -> Result<Addon> {
    let (mut addon, chart) = stored.into_addon();
    if let Some(chart) = chart {
        let records = match chart.record {
            Some(_) => release_records::history(context.client, &chart.release).await?,
            None => History::default(),
        };
        let now = context.client.now();
        addon.release =
            Some(chart.restore(&mut addon.objects, &records, &set.id(), now, context.reporter)?);
    }
    Ok(addon)
}
