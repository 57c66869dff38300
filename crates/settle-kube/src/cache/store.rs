//! The objects that one query selects, and whether they can be trusted right now.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    fmt, mem,
};

use serde_json::{Value, json};
use settle_core::{Json, ownership};
use tokio::time::Instant;

use super::lazy_object::{Key, LazyObject};
use crate::{ApiError, ListQuery, retry};

/// Says whether a store reflects the cluster.
#[derive(Debug, Clone)]
pub enum SyncState {
    /// The first list has not arrived yet.
    Loading,
    /// The store has been listed, and its watch has not broken since.
    Synced,
    /// The watch broke. The objects are as they last were, and are no evidence of how they are now.
    Lost(ApiError),
    /// A ready server refuses the list, or its answer cannot be decoded. The watcher keeps asking.
    Refused(ApiError),
}

impl fmt::Display for SyncState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loading => f.write_str("loading"),
            Self::Synced => f.write_str("synced"),
            Self::Lost(error) => write!(f, "lost: {error}"),
            Self::Refused(error) => write!(f, "refused: {error}"),
        }
    }
}

/// The latest known state of one object.
#[derive(Debug)]
pub struct CachedObject {
    pub object: LazyObject,
    /// The object was deleted, and `object` is its last state.
    pub is_deleted: bool,
    /// When this generation of the object was first seen.
    pub first_seen: Instant,
    /// When this resource version of the object was first seen.
    pub changed_at: Instant,
    /// When this state arrived, if it came as the answer to our own write and not from a list or a watch.
    written_at: Option<Instant>,
}

/// What a watcher tells its store.
#[derive(Debug)]
pub enum StoreUpdate {
    /// A whole list, with its resource version and the time at which it was asked for.
    Listed {
        items: Vec<LazyObject>,
        version: String,
        requested_at: Instant,
    },
    Changed(Value),
    Deleted(Value),
    SyncState(SyncState),
}

/// The cached objects of one query.
#[derive(Debug)]
pub struct Store {
    query: ListQuery,
    sync_state: SyncState,
    /// Since when the server has been refusing the list.
    refused_since: Option<Instant>,
    /// The resource version up to which the list and the watch have reported every change.
    watched_to: String,
    /// The entries are boxed, because the map's nodes are often half empty.
    objects: BTreeMap<Key, Box<CachedObject>>,
    /// See [`Self::has_missed_changes`].
    has_missed_changes: bool,
    keeps_deleted_objects: bool,
    /// The deleted objects that are to be dropped once the owner has seen them.
    to_drop: Vec<Key>,
}

impl Store {
    pub(super) fn new(query: ListQuery) -> Self {
        Self {
            query,
            sync_state: SyncState::Loading,
            refused_since: None,
            watched_to: String::new(),
            objects: BTreeMap::new(),
            has_missed_changes: false,
            keeps_deleted_objects: false,
            to_drop: Vec::new(),
        }
    }

    pub fn query(&self) -> &ListQuery {
        &self.query
    }

    pub fn sync_state(&self) -> &SyncState {
        &self.sync_state
    }

    /// Returns true if the watch is live. No verdict may be drawn from a store for which this is false.
    pub fn is_synced(&self) -> bool {
        matches!(self.sync_state, SyncState::Synced)
    }

    /// Returns true if the latest list followed a break in the watch, and showed that objects changed during that break.
    /// They may have been in any state meanwhile.
    pub fn has_missed_changes(&self) -> bool {
        self.has_missed_changes
    }

    /// Returns the server's refusal of the list, once it has gone on for too long to be a passing one.
    pub fn lasting_refusal(&self, now: Instant) -> Option<&ApiError> {
        let SyncState::Refused(error) = &self.sync_state else { return None };
        let has_lasted = now - self.refused_since? >= retry::grace_period(error);
        has_lasted.then_some(error)
    }

    /// Returns what is known of an object, even if it has been deleted.
    pub fn entry(&self, namespace: &str, name: &str) -> Option<&CachedObject> {
        self.objects.get(&(namespace.to_owned(), name.to_owned())).map(Box::as_ref)
    }

    /// Returns an object, if it exists.
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Value> {
        self.entry(namespace, name).filter(|entry| !entry.is_deleted).map(|entry| &*entry.object)
    }

    /// Does the same as [`Self::get`], by means of [`LazyObject::peek`].
    pub fn peek(&self, namespace: &str, name: &str) -> Option<Cow<'_, Value>> {
        self.entry(namespace, name).filter(|entry| !entry.is_deleted).map(|entry| entry.object.peek())
    }

    /// Returns the key of every entry, including those of deleted objects.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.objects.keys()
    }

    /// Returns the objects that exist.
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().filter(|entry| !entry.is_deleted).map(|entry| &*entry.object)
    }

    pub(super) fn compact(&mut self, key: &Key) {
        if let Some(entry) = self.objects.get_mut(key) {
            entry.object.compact();
        }
    }

    pub(super) fn keep_deleted_objects(&mut self) {
        self.keeps_deleted_objects = true;
    }

    pub(super) fn drop_deleted_objects(&mut self) {
        for key in mem::take(&mut self.to_drop) {
            let is_still_deleted = self.objects.get(&key).is_some_and(|entry| entry.is_deleted);
            if is_still_deleted && !self.keeps_deleted_objects {
                self.objects.remove(&key);
            }
        }
    }

    /// Takes in an update. If it is about a single object, this returns that object's key.
    pub(super) fn update(&mut self, update: StoreUpdate, now: Instant) -> Option<Key> {
        match update {
            StoreUpdate::Changed(object) => return Some(self.on_watch_event(object.into(), false, now)),
            StoreUpdate::Deleted(object) => return Some(self.on_watch_event(object.into(), true, now)),
            StoreUpdate::SyncState(state) => self.set_sync_state(state, now),
            StoreUpdate::Listed { items, version, requested_at } => {
                self.has_missed_changes =
                    matches!(self.sync_state, SyncState::Lost(_)) && !self.holds_exactly(&items);
                self.replace(items, &version, requested_at, now);
                self.watched_to = version;
                self.set_sync_state(SyncState::Synced, now);
            }
        }
        None
    }

    pub(super) fn record_write(&mut self, object: Value, now: Instant) {
        let object = LazyObject::from(slim(object, &self.query));
        let watch_has_passed_it = self.is_synced() && is_older(&object.version, &self.watched_to);
        if !watch_has_passed_it {
            self.insert(object, false, Some(now), now);
        } else if self.keeps_deleted_objects && !self.objects.contains_key(&object.key) {
            // A list that is newer than the write lacks the object, so it has been deleted since.
            self.insert(object, true, None, now);
        }
    }

    fn set_sync_state(&mut self, state: SyncState, now: Instant) {
        self.refused_since = match state {
            SyncState::Refused(_) => self.refused_since.or(Some(now)),
            _ => None,
        };
        self.sync_state = state;
    }

    fn on_watch_event(&mut self, object: LazyObject, is_deleted: bool, now: Instant) -> Key {
        let key = object.key.clone();
        self.watched_to = object.version.to_string();
        let is_behind_our_write = self.objects.get(&key).is_some_and(|known| {
            known.written_at.is_some() && is_older(&object.version, &known.object.version)
        });
        if !is_behind_our_write {
            self.insert(object, is_deleted, None, now);
        }
        key
    }

    fn holds_exactly(&self, items: &[LazyObject]) -> bool {
        let is_known = |item: &LazyObject| {
            let known = self.objects.get(&item.key);
            known.is_some_and(|known| !known.is_deleted && known.object.version == item.version)
        };
        items.len() == self.objects.values().filter(|known| !known.is_deleted).count()
            && items.iter().all(is_known)
    }

    /// Replaces the contents with those of a list.
    ///
    /// Resource versions go backwards when etcd is restored from a backup, so they cannot decide this alone. An entry
    /// outranks the list only if it is also the answer to a write that arrived after the list was asked for.
    fn replace(&mut self, items: Vec<LazyObject>, list_version: &str, requested_at: Instant, now: Instant) {
        let outranks = |known: &CachedObject, version: &str| {
            known.written_at.is_some_and(|at| at >= requested_at) && is_older(version, &known.object.version)
        };
        let mut listed = HashSet::new();
        for item in items {
            let key = item.key.clone();
            if !self.objects.get(&key).is_some_and(|known| outranks(known, &item.version)) {
                self.insert(item, false, None, now);
            }
            listed.insert(key);
        }
        for (key, known) in &mut self.objects {
            if !known.is_deleted && !listed.contains(key) && !outranks(known, list_version) {
                known.is_deleted = true;
                known.written_at = None;
                self.to_drop.push(key.clone());
            }
        }
    }

    fn insert(&mut self, object: LazyObject, is_deleted: bool, written_at: Option<Instant>, now: Instant) {
        let key = object.key.clone();
        let known = self.objects.get(&key).map(Box::as_ref);
        let is_same_generation = |known: &&CachedObject| {
            known.object.uid == object.uid && known.object.generation == object.generation
        };
        let first_seen = known.filter(is_same_generation).map_or(now, |known| known.first_seen);
        let is_same_version = |known: &&CachedObject| known.object.version == object.version;
        let changed_at = known.filter(is_same_version).map_or(now, |known| known.changed_at);
        if is_deleted {
            self.to_drop.push(key.clone());
        }
        self.objects
            .insert(key, CachedObject { object, is_deleted, first_seen, changed_at, written_at }.into());
    }
}

/// Drops the parts of an object that are large and never read.
pub(super) fn slim(mut object: Value, query: &ListQuery) -> Value {
    if query.is_abridged && object.is_object() {
        let ready = object.condition("Ready").cloned();
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("annotations");
            metadata.remove("managedFields");
        }
        object["status"] = json!({"conditions": Vec::from_iter(ready)});
    }
    ownership::pack(&mut object);
    if object["kind"] == "Node"
        && let Some(status) = object.get_mut("status").and_then(Value::as_object_mut)
    {
        status.remove("images");
    }
    object
}

/// Compares two resource versions. Only an aggregated API can have versions that are not numbers, and none of those is
/// older than another, so they are taken in the order in which they arrive.
fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(version), Ok(than)) if version < than)
}
