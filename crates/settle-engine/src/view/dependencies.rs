//! Remembers what each verdict has read, so that a change re-evaluates only the objects that it bears on.

use std::collections::{BTreeSet, HashMap};

use settle_core::ObjectId;
use settle_kube::cache::{Key, StoreId};

use super::label_index::Label;

/// Something that a verdict can read besides its own object.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Dependency {
    /// Any object in this store, and whether the store is synced.
    Contents(StoreId),
    /// Only whether this store is synced.
    SyncState(StoreId),
    /// One object in this store.
    Object(StoreId, Key),
    /// Any object in this store that has this label, or has just lost it.
    Labelled(StoreId, Label),
    /// The summaries of this workload's pods.
    Pods(ObjectId),
    /// Whether the lease of this node is live.
    Heartbeat(String),
    /// When the API server started.
    ServerStart,
    /// The result of any webhook probe.
    Probes,
}

/// The readers of each dependency. `R` identifies a reader, which is an object that has been evaluated.
pub(crate) struct Dependents<R>(HashMap<Dependency, BTreeSet<R>>);

impl<R> Default for Dependents<R> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<R: Ord + Clone> Dependents<R> {
    pub(crate) fn record(&mut self, reader: &R, reads: Vec<Dependency>) {
        for dependency in reads {
            self.0.entry(dependency).or_default().insert(reader.clone());
        }
    }

    /// Returns the readers of what has changed, and forgets that they read it. The caller must evaluate them again,
    /// which records what they read now.
    pub(crate) fn take_readers_of(&mut self, changed: &[Dependency]) -> BTreeSet<R> {
        changed.iter().filter_map(|dependency| self.0.remove(dependency)).flatten().collect()
    }
}
