//! The pods that have restarted, filed under themselves and under their workloads.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use settle_core::{
    Json, ObjectId, pod_spec,
    restarts::{self, Restart},
    text, timestamps,
};
use settle_kube::cache::{CachedObject, Key, Store};
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Restarts(HashMap<ObjectId, BTreeMap<String, ObservedRestart>>);

#[derive(Clone, Copy)]
struct ObservedRestart {
    restart: Restart,
    is_ready: bool,
    since: Instant,
    /// It happened while we watched, so our own clock can time it instead of its node's.
    is_witnessed: bool,
}

impl Restarts {
    pub(super) fn update(&mut self, pods: &Store, changed: Option<&Key>) {
        let keys = changed.into_iter().chain(changed.is_none().then(|| pods.keys()).into_iter().flatten());
        for entry in keys.filter_map(|(namespace, name)| pods.entry(namespace, name)) {
            self.note(entry, changed.is_some());
        }
    }

    fn note(&mut self, entry: &CachedObject, is_witnessed: bool) {
        let pod = &entry.object;
        let restart = restarts::latest(pod).filter(|_| !entry.is_deleted);
        for holder in pod_spec::workload_of(pod).into_iter().chain([ObjectId::of(pod)]) {
            let Some(restart) = restart else {
                self.0.get_mut(&holder).map(|pods| pods.remove(pod.name()));
                continue;
            };
            let now = ObservedRestart {
                restart,
                is_ready: pod.true_condition("Ready").is_some(),
                since: Instant::now(),
                is_witnessed,
            };
            let seen = self.0.entry(holder).or_default().entry(pod.name().into()).or_insert(now);
            if (seen.restart, seen.is_ready) != (now.restart, now.is_ready) {
                *seen = now;
            }
        }
    }

    /// Why a pod or workload that looks ready does not count yet.
    pub(super) fn holding(&self, id: &ObjectId, now: Timestamp) -> Option<String> {
        let is_recent = |seen: &ObservedRestart| {
            seen.restart.at.is_none_or(|at| {
                seen.since.elapsed() < seen.restart.hold
                    && (seen.is_witnessed || timestamps::age(at, now) < seen.restart.hold)
            })
        };
        let (name, seen) = self.0.get(id)?.iter().find(|(_, seen)| is_recent(seen))?;
        Some(format!(
            "pod/{name} has restarted, and must stay ready for {}",
            text::duration(seen.restart.hold)
        ))
    }
}
