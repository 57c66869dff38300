//! Tracks the ConfigMaps and Secrets that workloads read, whether the input has them or someone else owns them.
//!
//! [`settle_core::config_digest`] explains how their digests decide when a workload restarts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;
use settle_core::{
    ObjectId,
    config_digest::{self, ConfigDigests, ObservedConfig},
    event::Reporter,
    plan::{Plan, StepId},
    pod_spec::ConfigRef,
};
use settle_kube::{Baselines, Resource, cache::CacheEvent};

use super::{
    objects::{PlannedObject, PlannedObjects},
    state::ObjectState,
    warnings::Warnings,
};
use crate::view::{ClusterView, NotSynced};

/// A workload is written again at most this often in one run, so that config which never stops changing cannot restart
/// it without end.
const MAX_REWRITES: usize = 3;

/// Knows which workloads read which config, and whether each has been restarted for the latest of it.
pub(super) struct ConfigTracker {
    /// For each workload that restarts when its config changes, that config and each use of it.
    references: HashMap<StepId, BTreeMap<ObjectId, Vec<ConfigRef>>>,
    /// For each ConfigMap and Secret, the workloads that read it.
    readers: HashMap<ObjectId, Vec<StepId>>,
    /// The config that this run has changed, as it was before.
    before: HashMap<ObjectId, Value>,
    /// The workloads that were found up to date while they were ready, and whose config has not changed since.
    up_to_date: HashSet<StepId>,
    rewrites: HashMap<StepId, usize>,
    warnings: Warnings,
}

impl ConfigTracker {
    pub(super) fn new(plan: &Plan, reporter: &Reporter) -> Self {
        let mut references = HashMap::new();
        let mut readers: HashMap<ObjectId, Vec<StepId>> = HashMap::new();
        for (step, object) in plan.objects.iter().enumerate() {
            let Some(configs) = config_digest::references(object) else { continue };
            for id in configs.keys() {
                readers.entry(id.clone()).or_default().push(step);
            }
            references.insert(step, configs);
        }
        Self {
            references,
            readers,
            before: HashMap::new(),
            up_to_date: HashSet::new(),
            rewrites: HashMap::new(),
            warnings: Warnings::new(reporter),
        }
    }

    /// Returns the workloads whose config an event may have changed. They will be checked again.
    pub(super) fn on_event(&mut self, event: &CacheEvent, view: &ClusterView) -> BTreeSet<StepId> {
        let kind = &view.stores[event.store].query().resource.kind;
        let workloads: BTreeSet<StepId> = match &event.key {
            Some((namespace, name)) => {
                let id = ObjectId { kind: kind.clone(), namespace: namespace.clone(), name: name.clone() };
                self.readers.get(&id).into_iter().flatten().copied().collect()
            }
            None => self
                .readers
                .iter()
                .filter(|(id, _)| id.kind == *kind)
                .flat_map(|(_, steps)| steps)
                .copied()
                .collect(),
        };
        for workload in &workloads {
            self.up_to_date.remove(workload);
        }
        workloads
    }

    /// Remembers how an object was before this run changed it, if any workload reads it.
    pub(super) fn remember_before(&mut self, id: &ObjectId, before: Value) {
        if self.readers.contains_key(id) {
            self.before.insert(id.clone(), before);
        }
    }

    /// Returns the digests of the config that an object reads now, or `None` if config never restarts it.
    pub(super) fn digests(
        &self,
        step: StepId,
        objects: &PlannedObjects,
        view: &ClusterView,
    ) -> Result<Option<ConfigDigests>, NotSynced> {
        let Some(references) = self.references.get(&step) else { return Ok(None) };
        let mut digests = ConfigDigests::default();
        digests.is_ready =
            objects[step].state.last_applied().is_some_and(|applied| applied.ready_at.is_some());
        digests.has_just_started = objects[step].was_written();
        // Every config is asked for before any error is returned, so that their watches start together.
        let configs: Vec<_> = references.keys().map(|id| self.observe(step, id, objects, view)).collect();
        for ((id, uses), config) in references.iter().zip(configs) {
            digests.add(id, uses, config?, objects.options.digest_key.as_deref());
        }
        Ok(Some(digests))
    }

    /// Returns the workloads that read `config` and have no record of it as it is now. Before `config` is changed, they
    /// need a record of what their pods have read so far.
    pub(super) fn baselines(
        &self,
        config: &ObjectId,
        objects: &PlannedObjects,
        view: &ClusterView,
    ) -> Baselines {
        let readers = self.readers.get(config).into_iter().flatten().map(|step| &objects[*step]);
        let key = objects.options.digest_key.clone();
        let live_config = objects.step_of(config).and_then(|step| objects[step].live(view));
        let lacks_record = |workload: &&PlannedObject| match (workload.live(view), live_config) {
            (Some(workload), Some(config)) => {
                config_digest::baseline(workload, config, key.as_deref()).is_some()
            }
            (workload, _) => workload.is_none(),
        };
        let readers = readers
            .filter(lacks_record)
            .filter_map(|workload| Some((workload.resource(view)?.clone(), workload.id.name.clone())));
        Baselines { readers: readers.collect(), key }
    }

    /// Returns false if a workload that has just been found ready must be written again, because the digests on it are
    /// not those of its config.
    pub(super) fn is_up_to_date(
        &mut self,
        step: StepId,
        objects: &PlannedObjects,
        view: &ClusterView,
    ) -> Result<bool, NotSynced> {
        let mode = objects.options.mode;
        let reads_config = self.references.get(&step).is_some_and(|references| !references.is_empty());
        if !reads_config || !mode.needs_readiness() || self.up_to_date.contains(&step) {
            return Ok(true);
        }
        let mut digests = self.digests(step, objects, view)?;
        if let Some(digests) = &mut digests {
            digests.is_ready = true;
        }
        let desired = objects.desired(step, digests);
        // A run that only looks is not concerned with digests that would change without a restart.
        let is_outdated =
            |live: &Value| !desired.was_applied_to(live) && (mode.writes() || desired.restarts(live));
        if objects[step].live(view).is_some_and(is_outdated) {
            if !mode.writes() {
                return Ok(false);
            }
            let rewrites = self.rewrites.entry(step).or_default();
            if *rewrites < MAX_REWRITES {
                *rewrites += 1;
                return Ok(false);
            }
            let id = &objects[step].id;
            self.warnings
                .warn_once(format!("the config of {id} keeps changing, and it is not restarted again"));
        }
        self.up_to_date.insert(step);
        Ok(true)
    }

    /// Returns what is known of one ConfigMap or Secret of a workload, or `None` if this user may not read it.
    fn observe<'a>(
        &'a self,
        workload: StepId,
        id: &ObjectId,
        objects: &PlannedObjects,
        view: &'a ClusterView,
    ) -> Result<Option<ObservedConfig<'a>>, NotSynced> {
        let step = objects.step_of(id);
        let now = match step.map(|step| &objects[step]) {
            Some(ours) if matches!(ours.state, ObjectState::Applied { .. }) => ours.live(view),
            _ => {
                let query = Resource::v1(id.kind.pair()).in_namespace(&id.namespace).named(&id.name);
                let Some(store) = view.get_or_watch(query)? else { return Ok(None) };
                store.get(&id.namespace, &id.name)
            }
        };
        let is_own = objects.plan.is_filled_in_by(workload, id, step);
        Ok(Some(ObservedConfig { now, before: self.before.get(id), is_own }))
    }
}
