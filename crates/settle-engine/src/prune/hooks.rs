//! Runs a chart's delete hooks. They come from the release's record, since the chart itself may no longer be at hand. The
//! hooks for each event are applied as a small run of their own.

use serde_json::{Value, json};
use settle_core::{
    Error, Json, Object, ObjectId, Result,
    chart::{self, DeleteHooks, HookPhase, Record, Status, flaws},
    inventory::Inventory,
    kinds, manifest,
    mask::Mask,
    plan::Addon,
    prune::PruneDecision,
};
use settle_kube::{Resource, release_records};

use crate::{
    deletion::Candidate,
    guard::RunGuard,
    options::{ApplyOptions, RunContext, RunOptions},
    prepare::{Prepared, prepare_to_apply},
    releases::LeavingRelease,
};

const PRE_DELETE: &str = "pre-delete";
const POST_DELETE: &str = "post-delete";
pub(crate) const TEST: &str = "test";

/// The hooks of a chart that is being removed.
pub(crate) struct ChartHooks {
    objects: Vec<Object>,
    holder: Holder,
}

/// Where a chart's hooks are stored.
enum Holder {
    Record(Box<Record>),
    /// The chart has no record, and this member of the set holds them.
    Secret(Value),
}

impl ChartHooks {
    /// Returns the hooks of each chart that goes as a whole with `members`. A release that has only been renamed lives on
    /// in its objects, so its hooks must not run.
    pub(crate) fn of_removed_charts(
        candidates: &[Candidate],
        leaving: &[LeavingRelease],
        inventory: &Inventory,
        members: &[ObjectId],
    ) -> Result<Vec<Self>> {
        let goes_whole = |addon: Option<&str>| {
            let mut own = inventory.members.iter().filter(|(_, member)| Some(member.addon.as_str()) == addon);
            own.all(|(id, member)| member.spared || members.contains(id))
        };
        let mut charts = Vec::new();
        for release in leaving.iter().filter(|release| goes_whole(release.addon(inventory))) {
            if let Some(record) = release.own_record().filter(|record| record.status() != Status::Uninstalled)
            {
                charts.push(Self {
                    objects: record.documents()?.objects,
                    holder: Holder::Record(record.clone().into()),
                });
            }
        }
        for Candidate { id, live, decision, .. } in candidates {
            let addon = inventory.members.get(id).map(|member| member.addon.as_str());
            let has_record = leaving
                .iter()
                .any(|release| release.own_record().is_some() && release.addon(inventory) == addon);
            if *decision == PruneDecision::Delete
                && let Some(objects) = DeleteHooks::read(live)?
                && goes_whole(addon)
                && !has_record
            {
                charts.push(Self { objects, holder: Holder::Secret(live.clone()) });
            }
        }
        Ok(charts)
    }

    /// Returns the member that holds the hooks, if one does.
    pub(super) fn member(&self) -> Option<ObjectId> {
        matches!(self.holder, Holder::Secret(_)).then(|| ObjectId::of(&self.secret()))
    }

    /// Returns the hooks that a removal would run.
    pub(crate) fn outstanding(&self) -> Result<Vec<Object>> {
        let pre_delete = if self.has_begun() { Vec::new() } else { self.for_event(PRE_DELETE)? };
        Ok([pre_delete, self.for_event(POST_DELETE)?].concat())
    }

    /// Runs the `pre-delete` hooks, and notes that where they are stored. They must not run again in a later run, by when
    /// what they need may have been deleted.
    pub(super) async fn run_pre_delete(&self, context: RunContext<'_>, guard: &RunGuard<'_>) -> Result<()> {
        if self.has_begun() {
            return Ok(());
        }
        self.run(PRE_DELETE, context, guard).await?;
        let note = async {
            match &self.holder {
                Holder::Record(record) => {
                    let mut record = record.clone();
                    record.set_status(Status::Uninstalling);
                    Ok(release_records::store(context.client, &mut record).await?)
                }
                Holder::Secret(secret) => {
                    let patch = json!({"metadata": {"annotations": {DeleteHooks::BEGUN: "true"}}});
                    let patched = context.client.patch(&Resource::v1(kinds::SECRET), secret, patch).await;
                    patched
                        .map(drop)
                        .map_err(|error| error.while_trying_to("note that the delete hooks have run"))
                }
            }
        };
        context.bound_requests(note).await
    }

    pub(super) async fn run_post_delete(&self, context: RunContext<'_>, guard: &RunGuard<'_>) -> Result<()> {
        self.run(POST_DELETE, context, guard).await
    }

    /// Returns the id of every object that the delete hooks create, or that a test may have left.
    pub(super) fn object_ids(&self) -> Result<Vec<ObjectId>> {
        let mut ids = Vec::new();
        for event in [PRE_DELETE, POST_DELETE, TEST] {
            ids.extend(self.for_event(event)?.into_iter().map(|object| object.id));
        }
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    fn has_begun(&self) -> bool {
        match &self.holder {
            Holder::Record(record) => record.status() == Status::Uninstalling,
            Holder::Secret(secret) => secret.annotation(DeleteHooks::BEGUN).is_some(),
        }
    }

    fn secret(&self) -> Value {
        match &self.holder {
            Holder::Record(record) => record.secret_metadata(),
            Holder::Secret(secret) => secret.clone(),
        }
    }

    fn for_event(&self, event: &str) -> Result<Vec<Object>> {
        let secret = self.secret();
        stored_hooks(&self.objects, event, secret.namespace(), &format!("{event}-{}", secret.uid()))
    }

    async fn run(&self, event: &str, context: RunContext<'_>, guard: &RunGuard<'_>) -> Result<()> {
        let hooks = self.for_event(event)?;
        if hooks.is_empty() {
            return Ok(());
        }
        let run = async {
            let mut prepared = prepare_hooks(event, hooks, self.secret().namespace(), context, guard).await?;
            prepared
                .event_loop
                .run
                .logs
                .also_mask(&Mask::of_secrets(self.objects.iter().map(|object| &object.body)));
            prepared.event_loop.until_ready(&mut || None).await
        };
        let how_to_skip = match &self.holder {
            Holder::Record(_) => "`helm uninstall --no-hooks`".into(),
            Holder::Secret(secret) => format!("deleting {}", ObjectId::of(secret)),
        };
        let how_to_skip = format!("these are {event} hooks; {how_to_skip} skips them");
        Box::pin(run).await.map_err(|error: Error| error.details([how_to_skip]))
    }
}

/// Returns the hooks for an event among a release's stored objects, ready to apply for this `run`.
pub(crate) fn stored_hooks(
    objects: &[Object],
    event: &str,
    namespace: &str,
    run: &str,
) -> Result<Vec<Object>> {
    let mut hooks = chart::hooks_for(objects, event, HookPhase::Pre, run);
    for hook in &mut hooks {
        manifest::check(hook)?;
        flaws::fill_in_null_texts(&mut hook.body, None);
        if hook.id.namespace.is_empty() && kinds::built_in_is_namespaced(&hook.id.kind) != Some(false) {
            hook.id.namespace = namespace.into();
        }
    }
    Ok(hooks)
}

/// Prepares a run that applies these hooks one by one, outside any set.
pub(crate) async fn prepare_hooks<'a>(
    event: &str,
    hooks: Vec<Object>,
    namespace: &str,
    context: RunContext<'a>,
    guard: &RunGuard<'_>,
) -> Result<Prepared<'a>> {
    let addon = Addon { name: event.into(), namespace: namespace.into(), objects: hooks, ..Addon::default() };
    let options = RunOptions { bundle: addon.into(), ..RunOptions::default() };
    let apply = ApplyOptions { wait: true, adopt: true, ..ApplyOptions::default() };
    Ok(prepare_to_apply(context, guard, options, &apply).await?)
}
