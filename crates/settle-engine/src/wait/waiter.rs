//! Follows the objects that targets name or select.
//!
//! The selection is live: objects may appear, be replaced and go. A target that finds nothing is pending.

use std::collections::{BTreeSet, HashMap};

use settle_core::{
    Error, ObjectId, Problem,
    event::Reporter,
    kinds,
    verdict::{State, Verdict},
};
use settle_kube::{
    Discovery, Lookup, Resource,
    cache::{Key, StoreId, SyncState},
};

use super::{
    followed::{FollowedTarget, TargetState},
    goal::{Goal, Purpose, Selection},
    statuses::{Statuses, TargetStatus},
};
use crate::{
    diagnose::UnreadyObject,
    options::{KindRef, NameOrSelector, Target},
    readiness::Evaluator,
    view::{ClusterView, Dependents, ViewUpdate},
};

/// Keeps a verdict on everything that a list of targets names or selects.
pub(crate) struct Waiter {
    goal: Goal,
    targets: Vec<FollowedTarget>,
    statuses: Statuses,
    /// For each store, the positions in `targets` of those that it serves.
    by_store: HashMap<StoreId, Vec<usize>>,
    /// A reader is the position of a target, and one of its objects.
    dependents: Dependents<(usize, Key)>,
}

impl Waiter {
    pub(crate) fn start(
        targets: Vec<Target>,
        purpose: Purpose,
        evaluator: &mut Evaluator,
        reporter: &Reporter,
    ) -> Self {
        let goal = Goal::new(purpose);
        let mut waiter = Self {
            statuses: Statuses::new(reporter, goal.is_for_cluster()),
            goal,
            targets: FollowedTarget::all(targets, &evaluator.view.discovery),
            by_store: HashMap::new(),
            dependents: Dependents::default(),
        };
        for index in 0..waiter.targets.len() {
            waiter.review(index, None, evaluator);
        }
        waiter
    }

    /// Returns how many objects there are. A target that has none counts as one.
    pub(crate) fn len(&self) -> usize {
        self.statuses.len()
    }

    /// Returns true if everything can be observed, and has a verdict that passes.
    pub(crate) fn is_done(&self) -> bool {
        self.statuses.unfinished().next().is_none()
    }

    /// Returns true if everything can be observed, whatever the verdicts are.
    pub(crate) fn is_conclusive(&self) -> bool {
        self.statuses.unfinished().all(|(_, status)| status.is_observed)
    }

    pub(crate) fn has_failed(&self) -> bool {
        let mut verdicts = self.statuses.unfinished().filter_map(|(_, status)| status.verdict.as_ref());
        verdicts.any(|verdict| verdict.state == State::Failed)
    }

    pub(crate) fn verdicts(&self) -> impl Iterator<Item = (&ObjectId, &Verdict)> {
        self.statuses.verdicts()
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = StoreId> {
        self.by_store.keys().copied()
    }

    /// Returns a usage error if the server, which is the one to parse selectors, has found one of them malformed.
    pub(crate) fn selector_error(&self, view: &ClusterView) -> Option<Error> {
        let mut refusals = self.stores().filter_map(|store| view.stores[store].lasting_refusal(view.now()));
        let refusal = refusals.find(|error| error.code() == Some(400))?;
        Some(Error::input(format!("cannot use the selector: {refusal}")))
    }

    /// Returns the objects that are not ready, for the diagnoser.
    pub(crate) fn unready_objects(&self) -> impl Iterator<Item = UnreadyObject> {
        self.statuses.unfinished().filter_map(|(id, status)| {
            let store = self.targets[status.target].store()?;
            Some(UnreadyObject { id: id.clone(), store, may_fail_run: self.goal.is_readiness() })
        })
    }

    pub(crate) fn problems(&self, view: &ClusterView) -> Vec<Problem> {
        let problem = |(id, status): (&ObjectId, &TargetStatus)| {
            let followed = &self.targets[status.target];
            let sync_state = followed.store().map(|store| view.stores[store].sync_state());
            let reason = match (&status.verdict, sync_state) {
                (Some(verdict), _) if status.is_observed => verdict.reason.clone(),
                (_, Some(SyncState::Lost(error) | SyncState::Refused(error))) => {
                    format!("cannot be observed: {error}")
                }
                _ => "has not been observed".into(),
            };
            Problem::new(id.clone(), followed.target.location.clone(), reason)
        };
        self.statuses.unfinished().map(problem).collect()
    }

    /// Evaluates the objects that have changed, and those whose verdicts read something that has.
    pub(crate) fn on_update(&mut self, update: &ViewUpdate, evaluator: &mut Evaluator) {
        let readers = self.dependents.take_readers_of(&update.changed);
        for event in &update.events {
            for index in self.by_store.get(&event.store).cloned().unwrap_or_default() {
                self.review(index, event.key.as_ref(), evaluator);
            }
        }
        for (index, key) in readers {
            self.review(index, Some(&key), evaluator);
        }
        if update.has_new_discovery {
            for index in 0..self.targets.len() {
                if self.targets[index].store().is_none() {
                    self.review(index, None, evaluator);
                }
            }
        }
    }

    /// Evaluates everything that is not done, since time alone can change a verdict.
    pub(crate) fn on_tick(&mut self, evaluator: &mut Evaluator) {
        let unfinished: Vec<(usize, ObjectId)> =
            self.statuses.unfinished().map(|(id, status)| (status.target, id.clone())).collect();
        for (index, id) in unfinished {
            if self.targets[index].placeholder.as_ref() == Some(&id) {
                self.review(index, None, evaluator);
            } else {
                self.review(index, Some(&(id.namespace, id.name)), evaluator);
            }
        }
    }

    /// Evaluates one object of a target, or with no key the whole target.
    fn review(&mut self, index: usize, key: Option<&Key>, evaluator: &mut Evaluator) {
        self.leave_unserved_version(index, &mut evaluator.view);
        self.watch(index, &mut evaluator.view);
        let followed = &self.targets[index];
        let store = match followed.state {
            TargetState::Watching { store, .. } => store,
            TargetState::Category { .. } => return self.review_category(index),
            TargetState::Unserved { was_served } => {
                evaluator.view.rediscover();
                let verdict =
                    self.goal.when_unserved(&followed.target.kind, was_served, &evaluator.view.discovery);
                self.set_placeholder(index, Some(verdict));
                return;
            }
        };

        // A verdict needs a live watch, so until there is one the placeholder keeps the target from being done.
        let view = &evaluator.view;
        let is_forbidden =
            matches!(view.stores[store].sync_state(), SyncState::Refused(error) if error.code() == Some(403));
        if is_forbidden && self.goal.does_without(view.stores[store].query()) {
            if let Some(placeholder) = self.targets[index].placeholder.take() {
                self.statuses.remove(&placeholder);
            }
            return;
        }
        if !view.stores[store].is_synced() {
            let verdict = view.stores[store].lasting_refusal(view.now()).map(|error| match error.code() {
                Some(404) => Verdict::pending("its version is not served any more"),
                _ => Verdict::failed(format!("cannot be observed: {error}")),
            });
            self.set_placeholder(index, verdict);
            return;
        }

        match followed.target.selection.clone() {
            NameOrSelector::Name(name) => {
                let own_key = (followed.target.namespace.clone(), name);
                if key.is_none_or(|key| *key == own_key) {
                    let verdict =
                        self.goal.evaluate_named(&followed.id_of(own_key.clone()), store, evaluator);
                    self.dependents.record(&(index, own_key), view.take_reads());
                    self.set_placeholder(index, verdict);
                }
            }
            NameOrSelector::Selector(_) => self.review_selector(index, key, evaluator),
        }
    }

    fn review_selector(&mut self, index: usize, key: Option<&Key>, evaluator: &Evaluator) {
        let followed = &mut self.targets[index];
        let TargetState::Watching { resource, store, selected } = &mut followed.state else { return };
        // The store may already have dropped an object that was selected and has been deleted.
        let keys: BTreeSet<Key> = match key {
            Some(key) => [key.clone()].into(),
            None => evaluator.view.stores[*store].keys().chain(&*selected).cloned().collect(),
        };
        for key in keys {
            let id = ObjectId { kind: resource.kind.clone(), namespace: key.0.clone(), name: key.1.clone() };
            match self.goal.evaluate_selected(&id, *store, evaluator) {
                Selection::Counts(verdict) => {
                    selected.insert(key.clone());
                    self.statuses.set(id, index, verdict);
                }
                Selection::Ignored => {
                    if selected.remove(&key) {
                        self.statuses.remove(&id);
                    }
                }
            }
            self.dependents.record(&(index, key), evaluator.view.take_reads());
        }

        let category = followed.category;
        let is_absent = selected.is_empty() && category.is_none() && !self.goal.is_for_cluster();
        self.set_absent(index, is_absent);
        if let Some(category) = category {
            self.review_category(category);
        }
    }

    /// A category needs an object of one of its kinds, and not of each.
    fn review_category(&mut self, index: usize) {
        if let TargetState::Category { members } = &self.targets[index].state {
            self.set_absent(index, self.targets[members.clone()].iter().all(FollowedTarget::is_empty));
        }
    }

    /// Gives a selector the verdict for matching nothing, or takes its own verdict away.
    fn set_absent(&mut self, index: usize, is_absent: bool) {
        let followed = &mut self.targets[index];
        if is_absent {
            let reason = match &followed.target.selection {
                NameOrSelector::Selector(selector) if !selector.is_empty() => {
                    format!("nothing matches {selector}")
                }
                _ => "there are none".into(),
            };
            self.set_placeholder(index, Some(self.goal.when_absent(&reason)));
        } else if let Some(placeholder) = followed.placeholder.take() {
            self.statuses.remove(&placeholder);
        }
    }

    /// Starts to watch a target, if its kind is served and it is not watched yet.
    fn watch(&mut self, index: usize, view: &mut ClusterView) {
        let FollowedTarget { target, state: state @ TargetState::Unserved { .. }, shares_watch, .. } =
            &mut self.targets[index]
        else {
            return;
        };
        let Some(resource) = resolve(&target.kind, &view.discovery).cloned() else { return };
        if !resource.namespaced {
            target.namespace.clear();
        }
        let query = resource.in_namespace(&target.namespace);
        let store = view.stores.watch(match &target.selection {
            NameOrSelector::Name(_) if *shares_watch => query,
            NameOrSelector::Name(name) => query.named(name),
            NameOrSelector::Selector(selector) => query.with_labels(selector),
        });
        // The last state shows how a Job ended, and that a named object was deleted rather than never there.
        if resource.kind.pair() == kinds::JOB || matches!(target.selection, NameOrSelector::Name(_)) {
            view.stores.keep_deleted_objects(store);
        }
        *state = TargetState::Watching { resource, store, selected: BTreeSet::new() };
        self.by_store.entry(store).or_default().push(index);
    }

    /// Gives up the watch on a version that is no longer served. Another version may still serve the same objects.
    fn leave_unserved_version(&mut self, index: usize, view: &mut ClusterView) {
        let followed = &self.targets[index];
        let TargetState::Watching { resource, store, selected } = &followed.state else { return };
        if view.stores[*store].lasting_refusal(view.now()).is_none_or(|error| error.code() != Some(404)) {
            return;
        }
        if resolve(&followed.target.kind, &view.discovery) == Some(resource) {
            // Discovery still lists the version, so it is out of date.
            view.rediscover();
            return;
        }
        self.by_store.remove(store);
        for key in selected {
            self.statuses.remove(&followed.id_of(key.clone()));
        }
        self.targets[index].state = TargetState::Unserved { was_served: true };
    }

    /// Sets the verdict on a target as a whole. For a target with a name, that is the verdict on its one object.
    fn set_placeholder(&mut self, index: usize, verdict: Option<Verdict>) {
        let followed = &mut self.targets[index];
        let name = match &followed.target.selection {
            NameOrSelector::Name(name) => name.clone(),
            NameOrSelector::Selector(_) => String::new(),
        };
        let id = followed.id_of((followed.target.namespace.clone(), name));
        // The id changes when a kind as the user typed it is resolved.
        if let Some(earlier) = followed.placeholder.replace(id.clone())
            && earlier != id
        {
            self.statuses.remove(&earlier);
        }
        self.statuses.set(id, index, verdict);
    }
}

/// Returns the resource that serves a target's kind.
fn resolve<'a>(kind: &KindRef, discovery: &'a Discovery) -> Option<&'a Resource> {
    let served = |kind, version| match discovery.find(kind, version) {
        Lookup::Served(resource) => Some(resource),
        Lookup::Unavailable | Lookup::Missing => None,
    };
    match kind {
        KindRef::Unresolved(word) => discovery.resolve(word),
        KindRef::Exact(kind, version) => served(kind, Some(version)).or_else(|| served(kind, None)),
    }
}
