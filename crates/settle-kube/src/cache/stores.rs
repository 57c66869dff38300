//! All the stores of one cache. Nothing here does I/O or reads a clock.

use std::{collections::HashMap, ops::Index};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    lazy_object::Key,
    store::{Store, StoreUpdate},
};
use crate::ListQuery;

/// Identifies one store among the [`Stores`] that gave it out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StoreId(usize);

/// Says what an update has changed.
#[derive(Debug)]
pub struct CacheEvent {
    pub store: StoreId,
    /// The object that changed. It is `None` if the store's sync state changed, or if any object may have.
    pub key: Option<Key>,
}

/// One [`Store`] for each query that has been asked for.
#[derive(Default)]
pub struct Stores {
    stores: Vec<Store>,
    by_query: HashMap<ListQuery, StoreId>,
    /// The queries that [`Self::request`] was given, and that have no store yet. Their ids follow those of `stores`.
    requested: Mutex<Vec<ListQuery>>,
    /// How many of `stores` have been handed out by [`Self::take_new_watches`].
    started: usize,
    /// The stores that the latest call to [`Self::apply`] changed.
    last_updated: Vec<StoreId>,
}

impl Stores {
    /// Returns the store for `query`, and creates it if this is the first request for it.
    pub fn watch(&mut self, query: ListQuery) -> StoreId {
        let (id, _) = self.request(query);
        self.create_requested_stores();
        id
    }

    /// Does what [`Self::watch`] does, for a caller that is in the middle of reading other stores. A new store gets its
    /// id at once, and is `None` until the next call to [`Self::take_new_watches`].
    pub fn request(&self, query: ListQuery) -> (StoreId, Option<&Store>) {
        if let Some(&id) = self.by_query.get(&query) {
            return (id, Some(&self[id]));
        }
        let mut requested = self.requested.lock();
        let position = requested.iter().position(|other| *other == query).unwrap_or(requested.len());
        if position == requested.len() {
            requested.push(query);
        }
        (StoreId(self.stores.len() + position), None)
    }

    /// Returns the store with an id from [`Self::request`], if it exists yet.
    pub fn get(&self, id: StoreId) -> Option<&Store> {
        self.stores.get(id.0)
    }

    /// Holds an object as text until it is next read. The owner calls this for objects that are many and seldom read.
    pub fn compact(&mut self, store: StoreId, key: &Key) {
        self.stores[store.0].compact(key);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Store> {
        self.stores.iter()
    }

    /// Makes a store keep the last state of deleted objects. Other stores show that state only until the next update.
    pub fn keep_deleted_objects(&mut self, store: StoreId) {
        self.stores[store.0].keep_deleted_objects();
    }

    /// Returns the stores that are new since the last call. The caller must start a watch for each.
    pub fn take_new_watches(&mut self) -> Vec<(StoreId, ListQuery)> {
        self.create_requested_stores();
        let new = self.started..self.stores.len();
        self.started = self.stores.len();
        new.map(|index| (StoreId(index), self.stores[index].query().clone())).collect()
    }

    /// Takes in a batch of updates from the watches, and returns one event for each.
    pub fn apply(&mut self, updates: Vec<(StoreId, StoreUpdate)>, now: Instant) -> Vec<CacheEvent> {
        // The owner has had its chance to read the objects that the last batch deleted.
        for store in self.last_updated.drain(..) {
            self.stores[store.0].drop_deleted_objects();
        }
        let mut events = Vec::new();
        for (store, update) in updates {
            let key = self.stores[store.0].update(update, now);
            self.last_updated.push(store);
            events.push(CacheEvent { store, key });
        }
        events
    }

    /// Stores the server's answer to our own write, so that no older state is seen from now on.
    pub fn record_write(&mut self, store: StoreId, object: Value, now: Instant) {
        self.stores[store.0].record_write(object, now);
    }

    fn create_requested_stores(&mut self) {
        for query in self.requested.get_mut().drain(..) {
            self.by_query.insert(query.clone(), StoreId(self.stores.len()));
            self.stores.push(Store::new(query));
        }
    }
}

impl Index<StoreId> for Stores {
    type Output = Store;

    fn index(&self, id: StoreId) -> &Store {
        &self.stores[id.0]
    }
}
