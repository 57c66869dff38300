//! A live copy of the objects that a program cares about.
//!
//! Each [`ListQuery`] has one [`Store`], which a background task fills by listing and then watching. [`Stores`] holds
//! the data and does no I/O, [`Watchers`] runs the tasks, and [`Cache`] joins the two.
//!
//! Updates take effect only when the owner takes them in. The stores therefore hold still while the owner reads them,
//! and need no locks.

mod lazy_object;
mod store;
mod stores;
#[cfg(test)]
mod tests;
mod watcher;

use std::ops::Index;

use serde_json::Value;
use tokio::time::Instant;

pub use self::{
    lazy_object::{Key, LazyObject},
    store::{CachedObject, Store, StoreUpdate, SyncState},
    stores::{CacheEvent, StoreId, Stores},
    watcher::{MAX_QUEUED_UPDATES, Watchers},
};
use crate::{Client, ListQuery};

/// [`Stores`] together with the [`Watchers`] that fill them.
pub struct Cache {
    stores: Stores,
    watchers: Watchers,
}

impl Cache {
    pub fn new(client: &Client) -> Self {
        Self { stores: Stores::default(), watchers: Watchers::new(client) }
    }

    /// Returns the store for `query`, and starts its watch if this is the first request for it.
    pub fn watch(&mut self, query: ListQuery) -> StoreId {
        let store = self.stores.watch(query);
        for (id, query) in self.stores.take_new_watches() {
            self.watchers.start(id, query);
        }
        store
    }

    /// Waits for an update, then takes in all that have arrived. It is safe to cancel.
    pub async fn changed(&mut self) -> Vec<CacheEvent> {
        let updates = self.watchers.next_updates(MAX_QUEUED_UPDATES).await;
        self.stores.apply(updates, Instant::now())
    }

    /// Waits until every store is listed, or the server has refused to list it.
    pub async fn until_listed(&mut self) {
        let is_listed =
            |store: &Store| matches!(store.sync_state(), SyncState::Synced | SyncState::Refused(_));
        while !self.stores.iter().all(is_listed) {
            self.changed().await;
        }
    }

    /// Hands the stores and their running watches to a new owner.
    pub fn into_parts(self) -> (Stores, Watchers) {
        (self.stores, self.watchers)
    }

    /// Stores the server's answer to our own write, so that no older state is seen from now on.
    pub fn record_write(&mut self, store: StoreId, object: Value) {
        self.stores.record_write(store, object, Instant::now());
    }
}

impl Index<StoreId> for Cache {
    type Output = Store;

    fn index(&self, id: StoreId) -> &Store {
        &self.stores[id]
    }
}
