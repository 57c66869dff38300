//! Describes what each write of a plan would do, from its dry run or else from a guess.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Error, ObjectId, Result, change, config_digest, desired::Desired, event::Action, handover::Handover,
    inventory::Inventory, kinds, plan::StepId,
};
use settle_kube::{
    retry,
    write::{Outcome, WriteError, WriteMode},
};

use super::object_diff::{ObjectDiff, creation};
use crate::{
    dry_run::{DryRun, Prediction, Predictions},
    options::RunContext,
    pacing::MAX_IN_FLIGHT,
};

/// The steps that a rehearsal would leave out, each with the reason.
pub(super) type Omissions = BTreeMap<StepId, &'static str>;

pub(super) struct Writes {
    /// Copies of secret values have yet to be masked in these.
    pub(super) diffs: Vec<ObjectDiff>,
    /// The plan's Secrets as they are in the cluster.
    pub(super) live_secrets: Vec<Value>,
}

/// Describes each write, in the plan's order.
pub(super) async fn describe(
    context: RunContext<'_>,
    dry_run: &DryRun<'_>,
    mut predictions: Predictions,
    inventory: &Inventory,
    handovers: &[Handover],
    omissions: &Omissions,
) -> Result<Writes> {
    let plan = dry_run.plan;
    predictions.retain(|step, _| !omissions.contains_key(step));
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
    let mut live_secrets = Vec::new();
    for (step, object) in plan.objects_in_order() {
        if let Some(reason) = omissions.get(&step) {
            diffs.push(ObjectDiff::of_omission(plan, step, reason));
        }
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
        live_secrets.extend(outcome.before.filter(kinds::is_secret));
    }
    Ok(Writes { diffs, live_secrets })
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
