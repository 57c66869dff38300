//! Works out which rights an apply needs, and refuses it if its user lacks any.

use std::collections::BTreeSet;

use settle_core::{ObjectId, Result, inventory::Inventory, plan::StepId};
use settle_kube::cache::Cache;

use super::checked_plan::CheckedPlan;
use crate::{
    apply::WatchQueries,
    dry_run::may_gain_rights,
    options::{ApplyOptions, RunContext},
    preflight::{self, Needs, Write},
};

/// What is known of a run before its dry runs.
pub(super) struct Outline<'a> {
    pub(super) checked: &'a CheckedPlan,
    pub(super) apply: &'a ApplyOptions,
    pub(super) to_prune: &'a [ObjectId],
    /// The objects that exist and are not yet members of the set.
    pub(super) adopted: &'a BTreeSet<ObjectId>,
    /// The namespaces that do not exist yet. Rights in them may come with them.
    pub(super) missing_namespaces: &'a BTreeSet<String>,
    pub(super) creates_namespaces: bool,
}

impl Outline<'_> {
    /// It first asks whether the user could write every object. Only if not does it find out which of them need a write.
    pub(super) async fn check_rights(&self, context: RunContext<'_>) -> Result<()> {
        let (client, checked) = (context.client, self.checked);
        if self.needs(&|_| Some(Write::Create), self.to_prune).are_met(client).await
            || may_gain_rights(client, &checked.plan).await
        {
            return Ok(());
        }
        let dry_run = checked.dry_run_of(client, self.apply, self.to_prune).await;
        let is_rehearsal = checked.options.policy.rehearse;
        let pending =
            preflight::compare(&dry_run, &mut Cache::new(client), &checked.inventory, is_rehearsal, true)
                .await
                .pending;
        let write = |step: StepId| {
            let id = &checked.plan.objects[step].id;
            let exists = self.adopted.contains(id) || checked.inventory.members.contains_key(id);
            pending.contains(&step).then_some(if exists { Write::Update } else { Write::Create })
        };
        let mut decider = checked.decider(context, self.to_prune, self.apply);
        let deleted = preflight::to_be_deleted(&mut decider, self.to_prune).await;
        self.needs(&write, &deleted).check(client, checked.options.set.as_ref()).await
    }

    fn needs(&self, write: &dyn Fn(StepId) -> Option<Write>, deleted: &[ObjectId]) -> Needs {
        let CheckedPlan { plan, discovery, inventory, options, .. } = self.checked;
        let mut needs = Needs::default();
        let queries = WatchQueries::new(plan, &self.checked.owner_label());
        for (step, object) in plan.objects.iter().enumerate() {
            if !self.missing_namespaces.contains(&object.id.namespace) {
                needs.add_object((plan, step), discovery, &queries, write(step));
            }
        }
        needs.add_deletions(deleted, discovery);
        if self.creates_namespaces {
            needs.add_namespace();
        }
        if let Some(set) =
            options.set.as_ref().filter(|set| !self.missing_namespaces.contains(&set.parent.namespace))
        {
            let write = match *inventory == Inventory::default() {
                true => Some(Write::Create),
                false => self.checked.changes_members_or_releases(self.to_prune).then_some(Write::Update),
            };
            needs.add_records(set, plan, write);
        }
        needs
    }
}
