//! Keeps a summary of each watched pod, filed under the objects whose verdicts it bears on.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use settle_core::{GroupKind, Json, ObjectId, pod_spec, pod_summary::PodSummary, timestamps};
use settle_kube::cache::{CachedObject, Key, Store, StoreId};
use tokio::time::Instant;

use crate::view::{Environment, Selection};

/// The moment at which something about a pod was first seen.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    at: Instant,
    /// It came as a watch event, so it can be timed by our own clock instead of its node's.
    is_witnessed: bool,
}

impl Sighting {
    /// Returns how long ago at the least this happened, given the `time` that the pod's status has for it. `slack` is
    /// added to what that timestamp shows.
    pub(super) fn age(self, time: Timestamp, slack: Duration, environment: &Environment) -> Duration {
        let watched = environment.now - self.at;
        if self.is_witnessed {
            return watched;
        }
        watched.max(timestamps::age(time, environment.server_time) + slack)
    }
}

#[derive(Clone)]
pub(super) struct ObservedPod {
    pub(super) name: String,
    pub(super) labels: Value,
    pub(super) summary: PodSummary,
    /// When it was first seen with its present restart and readiness.
    pub(super) restarted: Sighting,
    /// When it was first seen with its present [`PodSummary::unprobed_start`].
    pub(super) started: Sighting,
    /// The pod itself, its controller and its workload.
    owners: Vec<ObjectId>,
}

/// Stores can overlap, and one may be behind another, so a pod has an entry for each store that holds it.
type PodKey = (StoreId, Key);

#[derive(Default)]
pub(super) struct Pods {
    all: HashMap<PodKey, ObservedPod>,
    by_owner: HashMap<ObjectId, BTreeSet<PodKey>>,
}

impl Pods {
    /// Takes in a change to one pod of a store, or with no key to all of them. Returns the pods and workloads whose
    /// verdicts may have changed.
    pub(super) fn update(
        &mut self,
        id: StoreId,
        store: &Store,
        key: Option<&Key>,
        now: Instant,
    ) -> Vec<ObjectId> {
        let keys: Vec<&Key> = match key {
            Some(key) => vec![key],
            None => store.keys().collect(),
        };
        let sighting = Sighting { at: now, is_witnessed: key.is_some() };
        let mut changed = Vec::new();
        for key @ (namespace, name) in keys {
            if let Some(entry) = store.entry(namespace, name) {
                changed.extend(self.update_pod((id, key.clone()), entry, sighting));
            }
        }
        changed
    }

    /// Returns the pods of a workload, or a pod itself, as one store has them or with `None` as any store has.
    pub(super) fn of(&self, owner: &ObjectId, store: Option<StoreId>) -> Vec<&ObservedPod> {
        let keys = self.by_owner.get(owner).into_iter().flatten();
        let in_store = keys.filter(|(holder, _)| store.is_none_or(|store| store == *holder));
        in_store.filter_map(|key| self.all.get(key)).collect()
    }

    pub(super) fn among(&self, selection: &Selection<'_>) -> Vec<&ObservedPod> {
        selection.keys.iter().filter_map(|&key| self.all.get(&(selection.store_id, key.clone()))).collect()
    }

    fn update_pod(&mut self, key: PodKey, entry: &CachedObject, now: Sighting) -> Vec<ObjectId> {
        let earlier = self.remove(&key);
        if entry.is_deleted {
            return earlier.map(|earlier| earlier.owners).unwrap_or_default();
        }
        let pod = &*entry.object.peek();
        let controller = pod.controller().map(|reference| ObjectId {
            kind: GroupKind::of(reference),
            namespace: pod.namespace().into(),
            name: reference["name"].text().into(),
        });
        let mut owners: Vec<ObjectId> =
            [Some(ObjectId::of(pod)), controller, pod_spec::workload_of(pod)].into_iter().flatten().collect();
        owners.dedup();

        let summary = PodSummary::of(pod);
        let mut observed = ObservedPod {
            name: pod.name().into(),
            labels: pod["metadata"]["labels"].clone(),
            summary,
            restarted: now,
            started: now,
            owners,
        };
        let mut changed = observed.owners.clone();
        if let Some(earlier) = earlier {
            let (before, after) = (&earlier.summary, &observed.summary);
            if (before.restart, before.is_ready) == (after.restart, after.is_ready) {
                observed.restarted = earlier.restarted;
            }
            if before.unprobed_start == after.unprobed_start {
                observed.started = earlier.started;
            }
            if earlier.owners != observed.owners {
                changed.extend(earlier.owners);
            } else if before == after && earlier.labels == observed.labels {
                changed.clear();
            }
        }
        for owner in &observed.owners {
            self.by_owner.entry(owner.clone()).or_default().insert(key.clone());
        }
        self.all.insert(key, observed);
        changed
    }

    fn remove(&mut self, key: &PodKey) -> Option<ObservedPod> {
        let observed = self.all.remove(key)?;
        for owner in &observed.owners {
            if self.by_owner.get_mut(owner).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.by_owner.remove(owner);
            }
        }
        Some(observed)
    }
}
