//! Keeps the latest verdict on each object that a waiter watches, and reports the changes.

use std::collections::{BTreeMap, BTreeSet};

use settle_core::{
    ObjectId,
    event::Reporter,
    kinds,
    verdict::{self, State, Verdict},
};

/// The verdict on one object, or on a target that has no object to stand for it.
pub(super) struct TargetStatus {
    /// The position of its target in the waiter's list.
    pub(super) target: usize,
    /// The latest verdict. It counts only while `is_observed` is true.
    pub(super) verdict: Option<Verdict>,
    pub(super) is_observed: bool,
    /// A verdict on it has been reported, so its leaving must be reported too.
    is_reported: bool,
}

/// The status of every object that the targets select.
pub(super) struct Statuses {
    reporter: Reporter,
    /// APIServices are reported only once they are not ready. Every cluster has dozens that are always available.
    hides_ready_api_services: bool,
    all: BTreeMap<ObjectId, TargetStatus>,
    /// Those whose verdict does not pass, or that cannot be observed.
    unfinished: BTreeSet<ObjectId>,
}

impl Statuses {
    pub(super) fn new(reporter: &Reporter, hides_ready_api_services: bool) -> Self {
        Self {
            reporter: reporter.clone(),
            hides_ready_api_services,
            all: BTreeMap::new(),
            unfinished: BTreeSet::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = (&ObjectId, &Verdict)> {
        self.all.iter().filter_map(|(id, status)| Some((id, status.verdict.as_ref()?)))
    }

    /// Returns the objects whose verdict does not pass, or that cannot be observed.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (&ObjectId, &TargetStatus)> {
        self.unfinished.iter().map(|id| (id, &self.all[id]))
    }

    /// Records the verdict on an object of a target, or with `None` that it cannot be observed now.
    pub(super) fn set(&mut self, id: ObjectId, target: usize, verdict: Option<Verdict>) {
        let new = TargetStatus { target, verdict: None, is_observed: false, is_reported: false };
        let status = self.all.entry(id.clone()).or_insert(new);
        status.is_observed = verdict.is_some();
        let passes = verdict.as_ref().is_some_and(|verdict| verdict.state.passes());
        if let Some(verdict) = verdict
            && status.verdict.as_ref() != Some(&verdict)
        {
            let is_hidden = self.hides_ready_api_services
                && id.kind.pair() == kinds::API_SERVICE
                && verdict.state == State::Ready;
            status.is_reported |= !is_hidden;
            if status.is_reported {
                self.reporter.verdict(&id, verdict.state, &verdict.reason, verdict::rests_on_nodes(&id.kind));
            }
            status.verdict = Some(verdict);
        }
        if passes {
            self.unfinished.remove(&id);
        } else {
            self.unfinished.insert(id);
        }
    }

    /// Forgets an object that is no longer selected.
    pub(super) fn remove(&mut self, id: &ObjectId) {
        self.unfinished.remove(id);
        if self.all.remove(id).is_some_and(|status| status.is_reported) {
            self.reporter.deselected(id);
        }
    }
}
