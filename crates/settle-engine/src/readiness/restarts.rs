//! Tracks the pods that have restarted, which count as ready only once they have stayed up for a while. See
//! [`settle_core::restarts`] for the reason.

use std::collections::{BTreeMap, HashMap};

use settle_core::{
    Json, ObjectId, pod_spec,
    restarts::{self, Restart},
    text, timestamps,
};
use settle_kube::cache::{CachedObject, Key, Store};
use tokio::time::Instant;

use crate::view::Environment;

/// The latest restart of each pod that has one, by pod name. It is filed under the pod, and also under its workload.
#[derive(Default)]
pub(super) struct Restarts(HashMap<ObjectId, BTreeMap<String, ObservedRestart>>);

#[derive(Clone, Copy)]
struct ObservedRestart {
    restart: Restart,
    is_ready: bool,
    /// When the pod was first seen with this restart and this readiness.
    since: Instant,
    /// The restart came as a watch event, so it can be timed by our own clock instead of its node's.
    is_witnessed: bool,
}

impl Restarts {
    /// Takes in a change to one pod of a store, or with no key to all of them. Returns the pods and workloads whose
    /// restarts have changed.
    pub(super) fn update(&mut self, pods: &Store, key: Option<&Key>, now: Instant) -> Vec<ObjectId> {
        let keys: Vec<&Key> = match key {
            Some(key) => vec![key],
            None => pods.keys().collect(),
        };
        let entries = keys.into_iter().filter_map(|(namespace, name)| pods.entry(namespace, name));
        entries.flat_map(|entry| self.update_pod(entry, key.is_some(), now)).collect()
    }

    /// Returns why a pod or a workload that looks ready does not count as ready yet, if one of its pods has restarted
    /// too recently.
    pub(super) fn reason_to_wait(&self, id: &ObjectId, environment: &Environment) -> Option<String> {
        let is_recent = |observed: &ObservedRestart| {
            let Restart { at, hold } = observed.restart;
            // A container without a start time is still down.
            let Some(started) = at else { return true };
            environment.now - observed.since < hold
                && (observed.is_witnessed || timestamps::age(started, environment.server_time) < hold)
        };
        let (pod, observed) = self.0.get(id)?.iter().find(|(_, observed)| is_recent(observed))?;
        Some(format!(
            "pod/{pod} has restarted, and must stay ready for {}",
            text::duration(observed.restart.hold)
        ))
    }

    fn update_pod(&mut self, entry: &CachedObject, is_witnessed: bool, now: Instant) -> Vec<ObjectId> {
        let pod = &entry.object;
        let is_ready = pod.true_condition("Ready").is_some();
        let restart = if entry.is_deleted { None } else { restarts::latest(pod) };
        let mut owners: Vec<ObjectId> =
            pod_spec::workload_of(pod).into_iter().chain([ObjectId::of(pod)]).collect();
        owners.retain(|owner| match restart {
            Some(restart) => self.insert(
                owner,
                pod.name(),
                ObservedRestart { restart, is_ready, since: now, is_witnessed },
            ),
            None => self.remove(owner, pod.name()),
        });
        owners
    }

    /// Returns true if this restart, or the pod's readiness since it, is news.
    fn insert(&mut self, owner: &ObjectId, pod: &str, observed: ObservedRestart) -> bool {
        let pods = self.0.entry(owner.clone()).or_default();
        let is_known = pods
            .get(pod)
            .is_some_and(|known| known.restart == observed.restart && known.is_ready == observed.is_ready);
        if !is_known {
            pods.insert(pod.to_owned(), observed);
        }
        !is_known
    }

    /// Returns true if a restart of this pod was on file.
    fn remove(&mut self, owner: &ObjectId, pod: &str) -> bool {
        let Some(pods) = self.0.get_mut(owner) else { return false };
        let was_known = pods.remove(pod).is_some();
        if pods.is_empty() {
            self.0.remove(owner);
        }
        was_known
    }
}
