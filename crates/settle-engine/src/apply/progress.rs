//! Sums up the objects of a plan: whether all are done, which stand in the way, and what the inventory should remember.

use std::collections::BTreeSet;

use settle_core::{
    Object, ObjectId, Problem,
    inventory::Inventory,
    plan::StepId,
    verdict::{State, Verdict},
};
use settle_kube::{ApiError, cache::SyncState};

use super::{
    objects::{PlannedObject, PlannedObjects},
    state::ObjectState,
};
use crate::{diagnose::UnreadyObject, view::ClusterView};

/// A read-only look at how far the applier has come.
#[derive(Clone, Copy)]
pub(crate) struct Progress<'a> {
    pub(super) objects: &'a PlannedObjects,
    pub(super) unfinished: &'a BTreeSet<StepId>,
    pub(super) failed: &'a BTreeSet<StepId>,
    /// Every object that has been applied and stands in the way is among these.
    pub(super) timed: &'a BTreeSet<StepId>,
}

/// How far the objects of one addon have come.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum AddonProgress {
    NotStarted,
    Unfinished,
    Done,
}

impl<'a> Progress<'a> {
    pub(crate) fn of_addon(self, addon: &str) -> AddonProgress {
        let steps = || (0..self.objects.len()).filter(|step| *self.manifests()[*step].addon == *addon);
        if steps().all(|step| !self.unfinished.contains(&step) && !self.failed.contains(&step)) {
            AddonProgress::Done
        } else if steps().all(|step| matches!(self.objects[step].state, ObjectState::Blocked)) {
            AddonProgress::NotStarted
        } else {
            AddonProgress::Unfinished
        }
    }

    /// Returns the objects of the input.
    pub(crate) fn manifests(self) -> &'a [Object] {
        &self.objects.plan.objects
    }

    /// Returns the id of each object as the cluster knows it.
    pub(crate) fn ids(self) -> impl Iterator<Item = &'a ObjectId> {
        self.objects.iter().map(|object| &object.id)
    }

    /// Returns the latest verdict on each object that has had one.
    pub(crate) fn verdicts(self) -> impl Iterator<Item = (&'a ObjectId, &'a Verdict)> {
        self.objects.iter().filter_map(|object| Some((&object.id, object.verdict.as_ref()?)))
    }

    pub(crate) fn has_failed(self) -> bool {
        !self.failed.is_empty()
    }

    /// Returns true if every object is either done, or is known not to be ready.
    pub(crate) fn is_conclusive(self) -> bool {
        let is_known_unready =
            |object: &PlannedObject| object.verdict.is_some() && !object.has_passing_verdict();
        self.unfinished.iter().all(|step| is_known_unready(&self.objects[*step]))
    }

    /// Returns the objects that have been applied and stand in the way, for the diagnoser.
    pub(crate) fn unready_objects(self) -> impl Iterator<Item = UnreadyObject> + use<'a> {
        self.timed.iter().filter(move |step| self.is_in_the_way(**step)).filter_map(move |step| {
            match &self.objects[*step] {
                PlannedObject { id, state: ObjectState::Applied { .. }, store: Some(store), .. } => {
                    Some(UnreadyObject { id: id.clone(), store: *store, may_fail_run: true })
                }
                _ => None,
            }
        })
    }

    /// Returns a problem for each object that stands in the way. The objects that only wait for it are listed under it.
    /// `last_error` is the latest error for which a request was repeated.
    pub(crate) fn problems(self, view: &ClusterView, last_error: Option<&ApiError>) -> Vec<Problem> {
        let problem = |step: StepId| {
            let object = &self.objects[step];
            let location = self.manifests()[step].location.clone();
            let mut problem =
                Problem::new(object.id.clone(), Some(location), reason(object, view, last_error));
            problem.held_back = self.held_back_by(step);
            problem
        };
        self.in_the_way().map(problem).collect()
    }

    /// Returns the objects that have not started because they wait for this step, directly or through others.
    fn held_back_by(self, step: StepId) -> Vec<ObjectId> {
        let waiting =
            self.objects.schedule.held_back_by(step).into_iter().filter_map(|step| self.objects.get(step));
        waiting
            .filter(|object| matches!(object.state, ObjectState::Blocked))
            .map(|object| object.id.clone())
            .collect()
    }

    /// Returns the hint that an object has for the user, if it is one of the plan's and has any.
    pub(crate) fn hint_for(self, id: &ObjectId) -> Option<String> {
        self.objects.iter().find(|object| object.id == *id)?.hint.clone()
    }

    /// Logs the state of each object that stands in the way, up to `limit` of them.
    pub(crate) fn log_waits(self, view: &ClusterView, limit: usize) {
        for step in self.in_the_way().take(limit) {
            let object = &self.objects[step];
            let reason = reason(object, view, None);
            let holds_back = self.held_back_by(step).len();
            tracing::debug!(object = %object.id, state = object.state.name(), reason, holds_back, "still waiting");
        }
    }

    /// Adds to the inventory what this run has learnt: the true scope of each member, and which Jobs have completed.
    pub(crate) fn record_in(self, inventory: &mut Inventory) {
        for (step, (object, manifest)) in self.objects.iter().zip(self.manifests()).enumerate() {
            let Some(mut member) = inventory.members.remove(&manifest.id) else { continue };
            if self.objects.deletes_itself(step)
                && let Some(applied) = object.state.last_applied()
            {
                let has_completed =
                    object.verdict.as_ref().is_some_and(|verdict| verdict.state == State::Ready);
                member.completed = has_completed.then(|| applied.digest.clone());
            }
            inventory.members.insert(object.id.clone(), member);
        }
    }

    fn in_the_way(self) -> impl Iterator<Item = StepId> + use<'a> {
        (0..self.objects.len()).filter(move |step| self.is_in_the_way(*step))
    }

    /// Returns true if an object has started, and the run or another step is waiting for it.
    fn is_in_the_way(self, step: StepId) -> bool {
        let has_started = !matches!(self.objects[step].state, ObjectState::Blocked);
        let holds_others_back = self.objects.options.mode.writes() && self.objects.schedule.is_awaited(step);
        has_started && (self.unfinished.contains(&step) || self.failed.contains(&step) || holds_others_back)
    }
}

/// Says why an object is not done.
fn reason(object: &PlannedObject, view: &ClusterView, last_error: Option<&ApiError>) -> String {
    let sync_state = object.store.map(|store| view.stores[store].sync_state());
    match (&object.verdict, sync_state) {
        (Some(verdict), _) if verdict.state == State::Failed => verdict.reason.clone(),
        (_, Some(SyncState::Lost(error) | SyncState::Refused(error))) => {
            format!("cannot be observed: {error}")
        }
        (Some(verdict), _) if !verdict.state.passes() => verdict.reason.clone(),
        _ => match (&object.state, last_error) {
            (ObjectState::AwaitingWebhook(_), _) => "waits for an answer from a webhook".into(),
            (ObjectState::Applied { .. }, _) => "was applied, but not yet seen ready".into(),
            (_, Some(error)) => format!("not applied: {error}"),
            (_, None) => "not applied yet".into(),
        },
    }
}
