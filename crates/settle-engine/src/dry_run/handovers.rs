//! Finds the objects that hold something which a changed object needs.

use std::collections::HashMap;

use settle_core::{
    Json, ObjectId,
    handover::{self, Exclusive, Handover},
    plan::{Plan, StepId},
    prune::PruneDecision,
};
use settle_kube::{
    ApiError,
    retry::{self, Objector},
};

use super::predictor::Predictions;
use crate::deletion::Candidate;

/// Returns true if any change could be in conflict with a member that is to be pruned. Only then are those worth reading.
pub(super) fn are_possible(plan: &Plan, predictions: &Predictions, to_prune: &[ObjectId]) -> bool {
    predictions.values().any(|prediction| prediction.objector().is_some())
        || plan.objects.iter().any(|object| handover::may_conflict_over_pods(&object.body))
        // Only the live object shows whether an old workload keeps new pods off its nodes.
        || to_prune.iter().any(|id| id.kind.group == "apps")
}

/// Returns the handovers from workloads that are to be deleted to the workload at `step`. Whether its pods are really held
/// up shows only when they are scheduled.
pub(super) fn between_pods(plan: &Plan, step: StepId, leaving: &[Candidate]) -> Vec<Handover> {
    let mut handovers = Vec::new();
    for old in leaving.iter().filter(|old| old.decision == PruneDecision::Delete) {
        let conflicts = handover::conflicts(&plan.objects[step].body, &old.live).into_iter();
        let conflicts = conflicts.filter(Exclusive::is_between_pods);
        handovers.extend(conflicts.map(|of| Handover { from: old.id.clone(), to: step, of }));
    }
    handovers
}

/// Returns the handovers that would lift the refusal of `step`: from members that are leaving, and from objects whose
/// update gives up what it needs.
pub(super) fn behind_refusal(
    plan: &Plan,
    step: StepId,
    error: &ApiError,
    predictions: &Predictions,
    leaving: &[Candidate],
) -> Vec<Handover> {
    let new = &plan.objects[step];
    let is_allocation = retry::objector(error) == Some(Objector::Allocator);
    let held_by = |old: &serde_json::Value| -> Vec<Exclusive> {
        if is_allocation {
            handover::conflicts(&new.body, old)
        } else if old["kind"] == new.body["kind"] && handover::is_blamed(&error.to_string(), old.name()) {
            vec![Exclusive::Place]
        } else {
            Vec::new()
        }
    };
    let from = |id: &ObjectId, held: Vec<Exclusive>| -> Vec<Handover> {
        held.into_iter().map(|of| Handover { from: id.clone(), to: step, of }).collect()
    };

    let mut handovers: Vec<Handover> =
        leaving.iter().flat_map(|old| from(&old.id, held_by(&old.live))).collect();
    let refusing =
        leaving.iter().filter(|old| handover::has_refused(&error.to_string(), &old.live, &new.id.namespace));
    handovers.extend(refusing.flat_map(|old| from(&old.id, vec![Exclusive::Removal])));
    for (other, outcome) in
        predictions.iter().filter_map(|(other, prediction)| Some((other, prediction.outcome()?)))
    {
        let mut given_up = outcome.before.as_ref().map(held_by).unwrap_or_default();
        given_up.retain(|held| *held == Exclusive::Place || !held_by(&outcome.after).contains(held));
        handovers.extend(from(&plan.objects[*other].id, given_up));
    }
    handovers
}

/// Returns each Service that asks for an address which an earlier one of the same input asks for, with the reason to refuse
/// it. No dry run shows this, since a dry run allocates nothing.
pub(super) fn rivals(plan: &Plan) -> HashMap<StepId, String> {
    let mut first_to_ask: HashMap<Exclusive, StepId> = HashMap::new();
    let mut rivals = HashMap::new();
    for (step, object) in plan.objects.iter().enumerate() {
        for address in handover::addresses(&object.body) {
            let first = &plan.objects[*first_to_ask.entry(address.clone()).or_insert(step)].id;
            if *first != object.id {
                rivals.insert(step, format!("asks for the {address}, and so does {first}"));
            }
        }
    }
    rivals
}
