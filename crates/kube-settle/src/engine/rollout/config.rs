//! Reads the config that workloads depend on, ours and other people's. See [`settle_core::config_digest`].

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;
use settle_core::{
    ObjectId,
    config_digest::{self, ConfigDigests, ObservedConfig},
    plan::{Plan, StepId},
    pod_spec::ConfigRef,
};
use settle_kube::{Baselines, Resource, cache::CacheEvent};

use super::{Applier, Stage};
use crate::engine::view::{ClusterView, NotSynced};

/// Config that never stops changing must not restart a workload without end.
const MAX_REWRITES: usize = 3;

pub(super) struct Configs {
    references: HashMap<StepId, BTreeMap<ObjectId, Vec<ConfigRef>>>,
    readers: HashMap<ObjectId, Vec<StepId>>,
    /// What this run has changed, as it was before.
    before: HashMap<ObjectId, Value>,
    /// The workloads whose records were found current while they were ready, and whose config has not changed since.
    checked: HashSet<StepId>,
    rewrites: HashMap<StepId, usize>,
}

impl Configs {
    pub(super) fn new(plan: &Plan) -> Self {
        let references: HashMap<StepId, _> = plan
            .objects
            .iter()
            .enumerate()
            .filter_map(|(step, object)| Some((step, config_digest::references(object)?)))
            .collect();
        let mut readers: HashMap<ObjectId, Vec<StepId>> = HashMap::new();
        for (step, id) in
            references.iter().flat_map(|(step, references)| references.keys().map(|id| (*step, id)))
        {
            readers.entry(id.clone()).or_default().push(step);
        }
        Self {
            references,
            readers,
            before: HashMap::new(),
            checked: HashSet::new(),
            rewrites: HashMap::new(),
        }
    }

    /// Returns the workloads that a change bears on.
    pub(super) fn on_change(&mut self, change: &CacheEvent, view: &ClusterView) -> Vec<StepId> {
        let scope = view.cache[change.store].query();
        let readers: Vec<StepId> = match &change.key {
            Some((namespace, name)) => {
                let id = ObjectId {
                    kind: scope.resource.kind.clone(),
                    namespace: namespace.clone(),
                    name: name.clone(),
                };
                self.readers.get(&id).cloned().unwrap_or_default()
            }
            None => self
                .readers
                .iter()
                .filter(|(id, _)| id.kind == scope.resource.kind)
                .flat_map(|(_, steps)| steps)
                .copied()
                .collect(),
        };
        for step in &readers {
            self.checked.remove(step);
        }
        readers
    }

    pub(super) fn remember(&mut self, id: &ObjectId, before: Option<Value>) {
        self.before
            .extend(before.filter(|_| self.readers.contains_key(id)).map(|before| (id.clone(), before)));
    }
}

impl Applier {
    pub(super) fn readings(
        &self,
        step: StepId,
        view: &ClusterView,
    ) -> Result<Option<ConfigDigests>, NotSynced> {
        let Some(references) = self.configs.references.get(&step) else { return Ok(None) };
        let past = &self.items[step].past;
        let mut readings = ConfigDigests::default();
        (readings.is_ready, readings.has_just_started) = (past.ready_at.is_some(), past.written_at.is_some());
        // Every feed is asked for before any is missed.
        let configs: Vec<_> = references.keys().map(|id| self.config(id, view)).collect();
        for ((id, uses), config) in references.iter().zip(configs) {
            let is_own = self.plan.is_filled_in_by(step, id, self.steps.get(id).copied());
            let seen = config?.map(|now| ObservedConfig { now, before: self.configs.before.get(id), is_own });
            readings.add(id, uses, seen, self.setting.digest_key.as_deref());
        }
        Ok(Some(readings))
    }

    /// The readers of `config` that this set has not applied yet.
    pub(super) fn baselines(&self, config: &ObjectId, view: &ClusterView) -> Baselines {
        let new = self
            .configs
            .readers
            .get(config)
            .into_iter()
            .flatten()
            .filter(|step| self.live(**step, view).is_none());
        let readers = new
            .map(|step| &self.items[*step])
            .filter_map(|item| Some((item.place.as_ref()?.resource.clone(), item.id.name.clone())));
        Baselines { readers: readers.collect(), key: self.setting.digest_key.clone() }
    }

    /// `None` if this user may not read it.
    fn config<'v>(
        &self,
        id: &ObjectId,
        view: &'v ClusterView,
    ) -> Result<Option<Option<&'v Value>>, NotSynced> {
        match self.steps.get(id).filter(|step| self.items[**step].stage == Stage::Applied) {
            Some(&step) => Ok(Some(self.live(step, view))),
            None => {
                let feed = view
                    .get_or_watch(Resource::v1(id.kind.pair()).in_namespace(&id.namespace).named(&id.name))?;
                Ok(feed.map(|feed| feed.get(&id.namespace, &id.name)))
            }
        }
    }

    /// Whether a workload that is ready has the record that its config calls for.
    pub(super) fn has_current_config(&mut self, step: StepId, view: &ClusterView) -> Result<bool, NotSynced> {
        let reads_config =
            self.configs.references.get(&step).is_some_and(|references| !references.is_empty());
        if !reads_config || !self.setting.waits() || self.configs.checked.contains(&step) {
            return Ok(true);
        }
        let desired = self.desired(step, view)?;
        if self.live(step, view).is_some_and(|live| {
            !desired.was_applied_to(live) && (self.setting.mode.writes() || desired.restarts(live))
        }) {
            let rewrites = self.configs.rewrites.entry(step).or_default();
            *rewrites += usize::from(self.setting.mode.writes());
            if *rewrites <= MAX_REWRITES {
                return Ok(false);
            }
            self.warn_once(
                format!(
                    "the config of {} keeps changing, and it is not restarted again",
                    self.items[step].id
                ),
                view,
            );
        }
        self.configs.checked.insert(step);
        Ok(true)
    }
}
