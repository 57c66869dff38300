//! Prunes members of a set from start to end: hooks, deletions, and the inventory.

use settle_core::{
    ObjectId, Result, credentials, desired::OwnerLabel, inventory::Inventory, prune::PruneOptions,
};
use settle_kube::{Discovery, StoredInventory};

use super::{
    credentials::remove_injected_objects,
    decide::{PruneDecision, decide_all},
    delete::execute,
    hooks::ChartHooks,
};
use crate::{guard::RunGuard, options::RunContext};

/// Deletes members of one set, whose lease the guard holds.
pub(crate) struct Pruner<'a> {
    pub(crate) context: RunContext<'a>,
    pub(crate) guard: &'a RunGuard<'a>,
    pub(crate) discovery: Discovery,
    pub(crate) options: PruneOptions,
}

/// A chart that is being removed as a whole, and that has delete hooks.
struct RemovedChart {
    hooks: ChartHooks,
    /// The Secret that holds the hooks. It is deleted last, so that a run which stops halfway can find them again.
    secret_id: ObjectId,
    secret_decision: PruneDecision,
}

impl Pruner<'_> {
    /// Deletes `members`, unless a filter keeps them. The inventory forgets a member only once it is gone, so a run that
    /// stops halfway can be run again.
    pub(crate) async fn prune(&self, inventory: &mut StoredInventory, members: &[ObjectId]) -> Result<()> {
        let Self { context, guard, discovery, options } = self;
        let mut decisions = Vec::new();
        let mut charts = Vec::new();
        for (id, decision) in decide_all(*context, discovery, options, members).await? {
            if let PruneDecision::Delete(deletion) = &decision
                && let Some(hooks) = ChartHooks::of(&deletion.live)?
                && whole_addon_goes(&id, inventory.get(), members)
            {
                charts.push(RemovedChart { hooks, secret_id: id, secret_decision: decision });
            } else {
                decisions.push((id, decision));
            }
        }

        for chart in &charts {
            chart.hooks.run_pre_delete(*context, guard).await?;
        }
        if !charts.is_empty() {
            // A hook may have replaced a member, so everything is read again.
            decisions = decide_all(*context, discovery, options, members).await?;
            decisions.retain(|(id, _)| charts.iter().all(|chart| chart.secret_id != *id));
        }
        let kept = execute(*context, &options.owner_label, decisions).await?;
        for chart in charts {
            chart.hooks.run_post_delete(*context, guard).await?;
            self.delete_hook_objects(&chart.hooks).await?;
            execute(*context, &options.owner_label, vec![(chart.secret_id, chart.secret_decision)]).await?;
        }

        if members.contains(&credentials::configuration_id()) {
            context.bound_requests(remove_injected_objects(context.client, context.reporter)).await?;
        }
        context.bound_requests(inventory.update(|inventory| inventory.forget(members, &kept))).await
    }

    /// Deletes the objects of a chart's delete hooks whatever their delete policy says, since nothing would remember them.
    async fn delete_hook_objects(&self, hooks: &ChartHooks) -> Result<()> {
        let options =
            PruneOptions { owner_label: OwnerLabel::unnamed(), delete_data: false, ..self.options.clone() };
        let decisions = decide_all(self.context, &self.discovery, &options, &hooks.object_ids()?).await?;
        execute(self.context, &options.owner_label, decisions).await.map(drop)
    }
}

/// Returns true if every member of the addon that `id` belongs to is among `going`, or was spared by an earlier run.
fn whole_addon_goes(id: &ObjectId, inventory: &Inventory, going: &[ObjectId]) -> bool {
    let addon = inventory.members.get(id).map(|member| &member.addon);
    let mut members = inventory.members.iter().filter(|(_, member)| Some(&member.addon) == addon);
    members.all(|(id, member)| member.spared || going.contains(id))
}
