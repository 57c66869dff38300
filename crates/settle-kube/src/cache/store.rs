//! The objects of one scope, and how far they can be trusted.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
};

use serde_json::Value;
use settle_core::Json;
use tokio::time::Instant;

use crate::{ApiError, ListQuery, retry};

/// Namespace and name.
pub type Key = (String, String);

#[derive(Debug, Clone)]
pub enum SyncState {
    /// Not listed yet.
    Loading,
    Synced,
    /// The watch broke. The objects are as they last were, and are no evidence.
    Lost(ApiError),
    /// A ready server will not list this. The feed keeps asking.
    Refused(ApiError),
}

#[derive(Debug)]
pub struct CachedObject {
    pub object: Value,
    /// It was deleted, and `object` is its last state.
    pub is_deleted: bool,
    /// When this generation of it was first seen.
    pub since: Instant,
}

#[derive(Debug)]
pub(super) enum StoreUpdate {
    Listed { items: Vec<Value>, version: String },
    Changed(Value),
    Deleted(Value),
    Status(SyncState),
}

#[derive(Debug)]
pub struct Store {
    query: ListQuery,
    status: SyncState,
    /// When the status last became a different one.
    status_since: Instant,
    entries: BTreeMap<Key, CachedObject>,
}

impl Store {
    pub(super) fn new(query: ListQuery) -> Self {
        Self { query, status: SyncState::Loading, status_since: Instant::now(), entries: BTreeMap::new() }
    }

    pub fn query(&self) -> &ListQuery {
        &self.query
    }

    pub fn sync_state(&self) -> &SyncState {
        &self.status
    }

    pub fn is_synced(&self) -> bool {
        matches!(self.status, SyncState::Synced)
    }

    /// Why the feed is refused, once that can no longer be a passing thing.
    pub fn lasting_refusal(&self) -> Option<&ApiError> {
        match &self.status {
            SyncState::Refused(error) if retry::is_lasting(error, self.status_since.elapsed()) => Some(error),
            _ => None,
        }
    }

    pub fn entry(&self, namespace: &str, name: &str) -> Option<&CachedObject> {
        self.entries.get(&(namespace.to_owned(), name.to_owned()))
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Value> {
        self.entry(namespace, name).filter(|entry| !entry.is_deleted).map(|entry| &entry.object)
    }

    /// Those of deleted objects too.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.entries.values().filter(|entry| !entry.is_deleted).map(|entry| &entry.object)
    }

    /// Returns the key of the one object that changed, if only one did.
    pub(super) fn update(&mut self, update: StoreUpdate) -> Option<Key> {
        match update {
            StoreUpdate::Changed(object) => return Some(self.store(object, false)),
            StoreUpdate::Deleted(object) => return Some(self.store(object, true)),
            StoreUpdate::Status(status) => {
                if mem::discriminant(&status) != mem::discriminant(&self.status) {
                    self.status_since = Instant::now();
                }
                self.status = status;
            }
            StoreUpdate::Listed { items, version } => {
                let listed: HashSet<Key> = items.into_iter().map(|item| self.store(item, false)).collect();
                for (key, entry) in &mut self.entries {
                    // Our own write can be newer than the list.
                    entry.is_deleted |=
                        !listed.contains(key) && !is_older(&version, version_of(&entry.object));
                }
                self.status = SyncState::Synced;
            }
        }
        None
    }

    fn store(&mut self, object: Value, is_gone: bool) -> Key {
        let key = (object.namespace().to_owned(), object.name().to_owned());
        let known = self.entries.get(&key);
        if !known.is_some_and(|known| is_older(version_of(&object), version_of(&known.object))) {
            let same = |known: &&CachedObject| {
                ["uid", "generation"]
                    .iter()
                    .all(|field| known.object["metadata"][field] == object["metadata"][field])
            };
            let since = known.filter(same).map_or_else(Instant::now, |known| known.since);
            self.entries.insert(key.clone(), CachedObject { object, is_deleted: is_gone, since });
        }
        key
    }
}

fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].text()
}

/// Only an aggregated API can have versions that are not numbers. Those are taken as they come.
fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(version), Ok(than)) if version < than)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn store() -> Store {
        Store::new(crate::Resource::v1(settle_core::kinds::NODE).in_namespace(""))
    }

    fn at(version: &str) -> Value {
        json!({"metadata": {"name": "a", "resourceVersion": version}})
    }

    #[test]
    fn a_lagging_watch_or_list_cannot_undo_our_write() {
        let mut store = store();
        store.update(StoreUpdate::Changed(at("10")));
        store.update(StoreUpdate::Changed(at("9")));
        store.update(StoreUpdate::Listed { items: vec![], version: "9".into() });
        assert_eq!(store.get("", "a"), Some(&at("10")));
        store.update(StoreUpdate::Listed { items: vec![], version: "11".into() });
        assert_eq!(store.get("", "a"), None);
    }

    #[test]
    fn a_late_answer_to_our_write_cannot_undo_a_deletion() {
        let mut store = store();
        store.update(StoreUpdate::Deleted(at("12")));
        store.update(StoreUpdate::Changed(at("10")));
        assert!(store.entry("", "a").unwrap().is_deleted);
    }
}
