//! The objects of a plan, each with its state and its place in the cache.

use std::{
    collections::HashMap,
    ops::{Index, IndexMut},
    sync::Arc,
};

use serde_json::Value;
use settle_core::{
    Object, ObjectId,
    config_digest::ConfigDigests,
    desired::{Desired, OwnerLabel},
    event::Action,
    handover::Handover,
    kinds,
    plan::{Plan, Schedule, StepId},
    pod_spec,
    verdict::Verdict,
};
use settle_kube::{
    Autoscalers, Lookup, Resource,
    cache::{CacheEvent, Key, StoreId},
};

use super::{state::ObjectState, watch_queries::WatchQueries};
use crate::{logs::LogSource, options::RunMode, view::ClusterView};

/// What the applier is told before it starts.
pub(crate) struct ApplierOptions {
    pub(crate) mode: RunMode,
    /// The label that marks the objects of this set.
    pub(crate) owner_label: OwnerLabel,
    /// The Jobs that have completed and deleted themselves, each with the digest of the manifest that it ran.
    pub(crate) completed_jobs: HashMap<ObjectId, String>,
    /// By step, the resource version at which an object has been found to match its manifest, apart from its config.
    pub(crate) matching_versions: HashMap<StepId, Box<str>>,
    /// Namespaces of the input that had to be created before the plan started, with nothing but a name.
    pub(crate) created_early: Vec<ObjectId>,
    /// The members of the set that have left the input.
    pub(crate) to_prune: Vec<ObjectId>,
    /// What the objects of the plan need from others.
    pub(crate) handovers: Vec<Handover>,
    /// The key for the digests of Secrets.
    pub(crate) digest_key: Option<Vec<u8>>,
    pub(crate) adopt: bool,
    pub(crate) rehearse: bool,
}

/// One object of the plan, and how far it has come.
pub(super) struct PlannedObject {
    /// Its id in the plan, but without the namespace if its kind turns out to be cluster-scoped.
    pub(super) id: ObjectId,
    pub(super) state: ObjectState,
    /// The store that would hold it. This is `None` until the cluster serves its kind.
    pub(super) store: Option<StoreId>,
    /// Its latest verdict, which is kept while the object cannot be seen.
    pub(super) verdict: Option<Verdict>,
    /// What the user can do if this object is the reason that the run fails.
    pub(super) hint: Option<String>,
}

impl PlannedObject {
    pub(super) fn key(&self) -> Key {
        (self.id.namespace.clone(), self.id.name.clone())
    }

    /// Returns the object as it is in the cluster, if it exists and has this set's label.
    pub(super) fn live<'v>(&self, view: &'v ClusterView) -> Option<&'v Value> {
        view.stores[self.store?].get(&self.id.namespace, &self.id.name)
    }

    /// Returns the resource that serves its kind.
    pub(super) fn resource<'v>(&self, view: &'v ClusterView) -> Option<&'v Resource> {
        Some(&view.stores[self.store?].query().resource)
    }

    /// Has the cache hold the live object as text, since most objects are not read again.
    pub(super) fn compact(&self, view: &mut ClusterView) {
        if let Some(store) = self.store {
            view.stores.compact(store, &self.key());
        }
    }

    pub(super) fn has_passing_verdict(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.state.passes())
    }

    /// Returns true if its latest verdict lets what depends on it start.
    pub(super) fn releases_dependents(&self) -> bool {
        self.verdict.as_ref().is_some_and(Verdict::releases_dependents)
    }

    /// Returns true if this run has changed the object.
    pub(super) fn was_written(&self) -> bool {
        self.state.last_applied().is_some_and(|applied| applied.written_at.is_some())
    }
}

/// The plan, and the progress of each of its objects. It is indexed by step.
pub(super) struct PlannedObjects {
    pub(super) plan: Plan,
    pub(super) schedule: Schedule,
    pub(super) options: ApplierOptions,
    objects: Vec<PlannedObject>,
    /// The steps, sorted by the ids that their objects have in the plan.
    by_id: Vec<StepId>,
    by_store: HashMap<StoreId, HashMap<Key, StepId>>,
    queries: WatchQueries,
    pub(super) autoscalers: Arc<Autoscalers>,
}

impl PlannedObjects {
    pub(super) fn new(plan: Plan, options: ApplierOptions) -> Self {
        let planned = |object: &Object| PlannedObject {
            id: object.id.clone(),
            state: ObjectState::Blocked,
            store: None,
            verdict: None,
            hint: None,
        };
        let objects = plan.objects.iter().map(planned).collect();
        let mut by_id = Vec::from_iter(0..plan.objects.len());
        by_id.sort_unstable_by_key(|step| &plan.objects[*step].id);
        Self {
            schedule: Schedule::new(&plan),
            queries: WatchQueries::new(&plan, &options.owner_label),
            autoscalers: Arc::new(Autoscalers::of_run(&plan.objects, &options.to_prune)),
            plan,
            options,
            objects,
            by_id,
            by_store: HashMap::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &PlannedObject> {
        self.objects.iter()
    }

    /// Returns the object at a step, or `None` if the step is a milestone.
    pub(super) fn get(&self, step: StepId) -> Option<&PlannedObject> {
        self.objects.get(step)
    }

    /// Returns the step of an object, if the input has it.
    pub(super) fn step_of(&self, id: &ObjectId) -> Option<StepId> {
        let position = self.by_id.binary_search_by_key(&id, |step| &self.plan.objects[*step].id).ok()?;
        Some(self.by_id[position])
    }

    /// Returns the stores that hold the objects of the plan.
    pub(super) fn stores(&self) -> impl Iterator<Item = StoreId> {
        self.by_store.keys().copied()
    }

    /// Returns the steps whose own objects an event may have changed, in the plan's order.
    pub(super) fn changed_by(&self, event: &CacheEvent) -> Vec<StepId> {
        let Some(members) = self.by_store.get(&event.store) else { return Vec::new() };
        let mut steps: Vec<StepId> = match &event.key {
            Some(key) => members.get(key).copied().into_iter().collect(),
            None => members.values().copied().collect(),
        };
        steps.sort_unstable();
        steps
    }

    /// Returns what this run would write for an object.
    pub(super) fn desired(&self, step: StepId, config: Option<ConfigDigests>) -> Desired {
        let mut desired =
            Desired::new(&self.plan.objects[step], &self[step].id.namespace, &self.options.owner_label);
        desired.config = config;
        desired.digest_key.clone_from(&self.options.digest_key);
        desired
    }

    /// Returns true for a Job that disappears after it has run.
    pub(super) fn deletes_itself(&self, step: StepId) -> bool {
        let manifest = &self.plan.objects[step];
        manifest.id.kind.pair() == kinds::JOB && manifest.body["spec"]["ttlSecondsAfterFinished"].is_number()
    }

    /// Returns true if the run succeeds only once this object is ready. A hook is part of the order, so it is waited for
    /// even under `--no-wait`.
    pub(super) fn must_be_ready(&self, step: StepId) -> bool {
        self.options.mode.needs_readiness()
            || self.plan.objects[step].hook.as_ref().is_some_and(|hook| !hook.is_also_ordinary)
    }

    /// Returns true if the outcome of the run, or another step, depends on this object's verdict.
    pub(super) fn verdict_matters(&self, step: StepId) -> bool {
        let is_applied = matches!(self[step].state, ObjectState::Applied { .. } | ObjectState::Finished(_));
        self.must_be_ready(step) || !is_applied || self.schedule.is_awaited(step)
    }

    /// Returns an object that has just been applied with this `action`, if it has pods whose logs may be worth showing. A Job
    /// that needed no write may still be running.
    pub(super) fn log_source(&self, step: StepId, action: Action) -> Option<LogSource> {
        let PlannedObject { id, store, .. } = &self[step];
        let manifest = &self.plan.objects[step];
        let has_pods = id.kind.pair() == kinds::POD || pod_spec::template(&manifest.body).is_some();
        let is_task =
            id.kind.pair() == kinds::JOB || (id.kind.pair() == kinds::POD && manifest.hook.is_some());
        let is_written = action != Action::Unchanged;
        let store = store.filter(|_| has_pods && (is_task || is_written))?;
        Some(LogSource { id: id.clone(), store, is_task, is_written })
    }

    /// Starts to watch an object, if its kind is served and it is not watched yet.
    pub(super) fn watch(&mut self, step: StepId, view: &mut ClusterView) {
        let object = &mut self.objects[step];
        if object.store.is_some() {
            return;
        }
        let version = self.plan.objects[step].version();
        let Lookup::Served(resource) = view.discovery.find(&object.id.kind, Some(version)) else { return };
        if !resource.namespaced {
            object.id.namespace.clear();
        } else if self.options.mode.needs_readiness() {
            // Its verdict will need its Namespace, which is asked for now so that the list does not delay that.
            let _ = view.namespace(&object.id.namespace);
        }
        let store = view.stores.watch(self.queries.for_object(&object.id, resource));
        // The last state of a deleted object shows how a Job ended, or that someone else removed what we applied.
        view.stores.keep_deleted_objects(store);
        self.by_store.entry(store).or_default().insert(object.key(), step);
        object.store = Some(store);
    }
}

impl Index<StepId> for PlannedObjects {
    type Output = PlannedObject;

    fn index(&self, step: StepId) -> &PlannedObject {
        &self.objects[step]
    }
}

impl IndexMut<StepId> for PlannedObjects {
    fn index_mut(&mut self, step: StepId) -> &mut PlannedObject {
        &mut self.objects[step]
    }
}
