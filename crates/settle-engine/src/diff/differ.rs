//! Asks the cluster what each write of a plan would do, and what a prune would delete.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use settle_core::{
    Bundle, Error, ObjectId, Problem, Result,
    change::{self, sharing},
    config_digest,
    desired::Desired,
    event::Action,
    handover::Handover,
    inventory::{Inventory, Set},
    plan::{Plan, StepId},
    prune::PruneDecision,
    text::count,
};
use settle_kube::{
    Autoscalers, Discovery, Lookup, retry,
    write::{Outcome, WriteError, WriteMode},
};

use super::object_diff::{Diff, DiffKind, ObjectDiff, creation};
use crate::{
    deletion::{Candidate, Decider},
    dry_run::{DryRun, Prediction, Predictions, Review, review},
    options::RunContext,
    pacing::MAX_IN_FLIGHT,
    preflight::{self, EmptyFiles},
    prepare::{load_digest_key, read_inventory},
    prune::{self, ChartHooks},
    releases::LeavingRelease,
};

/// The choices of an apply that change what it would do.
pub struct DiffOptions {
    /// The set that the objects would be recorded in. What it has and the bundle lacks would be pruned.
    pub set: Option<Set>,
    pub adopt: bool,
    pub delete_data: bool,
    pub skipped_webhooks: Vec<String>,
}

/// Returns what applying `bundle` would change, or an error if an apply would be refused.
pub(crate) async fn diff(context: RunContext<'_>, bundle: Bundle, options: &DiffOptions) -> Result<Diff> {
    let client = context.client;
    let set = options.set.as_ref();
    let (discovery, mut inventory) =
        futures::try_join!(Discovery::fetch(client), read_inventory(client, set))?;
    let default_namespace = bundle.default_namespace().to_owned();
    let empty_files = EmptyFiles::of(&bundle.addons);
    let plan = Plan::new(
        bundle.addons,
        |kind| discovery.is_namespaced(kind),
        &options.skipped_webhooks,
        context.reporter,
    )?;
    preflight::check_kinds(&plan, &discovery)?;
    preflight::check_releases(&plan, options.adopt)?;
    inventory.follow_releases(&plan);
    inventory.rescope(|kind| discovery.is_namespaced(kind));
    let leaving = LeavingRelease::read_all(client, set, inventory.dropped_releases(&plan, &[])).await?;

    let to_prune = inventory.dropped(&plan, &[], options.delete_data);
    empty_files.check(&inventory, &to_prune)?;
    let prune_options =
        preflight::prune_options(set, &inventory, &plan.objects, &to_prune, &leaving, options.delete_data);
    let dry_run = DryRun {
        client,
        plan: &plan,
        discovery: &discovery,
        owner_label: prune_options.owner_label.clone(),
        adopt: options.adopt,
        autoscalers: Arc::new(Autoscalers::of_run(&plan.objects, &to_prune)),
        digest_key: load_digest_key(client, &plan, set, &default_namespace, false).await,
        to_prune: &to_prune,
    };
    let mut decider = Decider::new(context, discovery.clone(), prune_options);
    let predictions = dry_run.predict(&(0..plan.objects.len()).collect()).await;
    let Review { mut problems, hint, handovers } = review(&dry_run, &predictions, &mut decider).await?;
    for object in &plan.objects {
        if matches!(discovery.find(&object.id.kind, Some(object.version())), Lookup::Unavailable) {
            let reason = "its APIService does not answer".into();
            problems.push(Problem::new(object.id.clone(), Some(object.location.clone()), reason));
        }
    }
    Error::failed(format!("an apply would be refused for {}", count(problems.len(), "object")))
        .maybe_hint(hint)
        .unless_empty(problems)?;

    let mut objects = writes(context, &dry_run, predictions, &inventory, &handovers).await?;
    let candidates = decider.decide(&to_prune).await?;
    inventory.record_intent(&plan, &[]);
    for chart in ChartHooks::of_removed_charts(&candidates, &leaving, &inventory, &to_prune)? {
        objects.extend(chart.outstanding()?.iter().map(ObjectDiff::of_delete_hook));
    }
    objects.extend(candidates.into_iter().map(|candidate| of_leaving(candidate, &plan, &handovers)));
    objects.extend(plan.releases.values().filter_map(ObjectDiff::of_record));
    prune::warn_of_foreign_releases(&leaving, context.reporter);
    Ok(Diff { plan, objects })
}

/// Describes each write, in the plan's order.
async fn writes(
    context: RunContext<'_>,
    dry_run: &DryRun<'_>,
    mut predictions: Predictions,
    inventory: &Inventory,
    handovers: &[Handover],
) -> Result<Vec<ObjectDiff>> {
    let plan = dry_run.plan;
    for (step, prediction) in &predictions {
        if let Prediction::Refused(error) = prediction
            && retry::objector(error).is_some()
            && handovers.iter().all(|handover| handover.to != *step)
        {
            let object = &plan.objects[*step];
            context.reporter.warn(format!(
                "{}: the server refuses {} as things stand: {error}",
                object.location, object.id
            ));
        }
    }
    // Workloads come second, since what happens to them depends on what happens to their config.
    let by_id: HashMap<&ObjectId, StepId> =
        plan.objects.iter().enumerate().map(|(step, object)| (&object.id, step)).collect();
    for are_workloads in [false, true] {
        let is_due = |step: &&StepId| {
            predictions[*step].outcome().is_none()
                && config_digest::references(&plan.objects[**step]).is_some() == are_workloads
        };
        let guess = async |step: StepId| {
            let outcome = guess(dry_run, step, &by_id, &predictions).await?;
            Ok::<_, Error>((step, Prediction::Accepted(Box::new(outcome))))
        };
        let requests: Vec<_> = predictions.keys().filter(is_due).copied().map(guess).collect();
        let guesses: Vec<_> = stream::iter(requests).buffer_unordered(MAX_IN_FLIGHT).try_collect().await?;
        predictions.extend(guesses);
    }

    let mut diffs = Vec::new();
    for (step, object) in plan.objects_in_order() {
        let Some(Prediction::Accepted(mut outcome)) = predictions.remove(&step) else { continue };
        let completed = inventory.members.get(&object.id).and_then(|member| member.completed.as_deref());
        // A Job that has completed and deleted itself is not run again.
        if outcome.action == Action::Created
            && completed.is_some_and(|digest| {
                digest == Desired::new(object, &object.id.namespace, &dry_run.owner_label).digest()
            })
        {
            outcome.action = Action::Unchanged;
        }
        if let Some(Handover { from, of, .. }) = handovers.iter().find(|handover| handover.to == step)
            && outcome.reason.is_empty()
        {
            outcome.reason = format!("needs the {of} of {}", from.short());
        }
        diffs.push(ObjectDiff::of_write(plan, step, &outcome));
    }
    Ok(diffs)
}

/// Works out locally what a write would do, since the server can only say once the plan's earlier steps are done.
async fn guess(
    dry_run: &DryRun<'_>,
    step: StepId,
    by_id: &HashMap<&ObjectId, StepId>,
    predictions: &Predictions,
) -> Result<Outcome> {
    let object = &dry_run.plan.objects[step];
    let mut config = None;
    if config_digest::references(object).is_some() {
        config = Some(dry_run.config_digests(step, by_id, predictions).await);
    }
    let would_be_created =
        || creation(Desired::new(object, &object.id.namespace, &dry_run.owner_label).for_creation());
    let Some(write) = dry_run.write(step, config, WriteMode::Inspect) else { return Ok(would_be_created()) };
    match write.run(dry_run.client).await {
        Ok(outcome) => {
            Ok(Outcome { after: change::overlay(outcome.before.as_ref(), &outcome.after), ..outcome })
        }
        Err(WriteError::Settle { reason, hint }) => {
            Err(Error::failed(format!("an apply would be refused for {}: {reason}", object.id))
                .at(&object.location)
                .hint(hint))
        }
        // An earlier object of this name is still being deleted.
        Err(WriteError::Server(error)) if error.code() == Some(409) => Ok(would_be_created()),
        Err(WriteError::Server(error)) => Err(error.while_trying_to(&format!("read {}", object.id))),
    }
}

/// Describes what would happen to a member that has left the input.
fn of_leaving(Candidate { id, decision, .. }: Candidate, plan: &Plan, handovers: &[Handover]) -> ObjectDiff {
    let (kind, reason) = match (decision, handovers.iter().find(|handover| handover.from == id)) {
        (PruneDecision::Keep(keep), _) => (DiffKind::Keep, keep.reason),
        (PruneDecision::Release, _) => (DiffKind::Update, sharing::RELEASE_REASON.into()),
        (PruneDecision::Delete, None) => (DiffKind::Prune, String::new()),
        (PruneDecision::Delete, Some(Handover { to, of, .. })) => {
            let condition = if of.is_between_pods() { " if" } else { ", since" };
            (
                DiffKind::Prune,
                format!("goes first{condition} {} needs its {of}", plan.objects[*to].id.short()),
            )
        }
    };
    ObjectDiff::unplanned(&id, kind, &reason, String::new())
}
