//! One live view of the cluster, shared by comparing and waiting.
//!
//! Each [`Scope`] has one feed, filled by a task that lists and then watches. Updates take effect only
//! inside [`Cache::changed`], so the view holds still while its owner looks at it, without locks.

mod store;
mod watcher;

use std::{
    collections::{HashMap, HashSet},
    ops::Index,
};

use parking_lot::Mutex;
use serde_json::Value;
use settle_core::Json;
pub use store::{CachedObject, Key, Store, SyncState};
use tokio::{sync::mpsc, task::JoinSet};

use self::store::StoreUpdate;
use crate::{Client, ListQuery};

/// Lets watchers run ahead of the owner, but not without bound.
pub const BACKLOG: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StoreId(usize);

#[derive(Debug)]
pub struct CacheEvent {
    pub store: StoreId,
    /// `None` if the feed's status changed, or any of its objects may have.
    pub key: Option<Key>,
}

pub struct Cache {
    client: Client,
    stores: Vec<Store>,
    by_scope: HashMap<ListQuery, StoreId>,
    wanted: Mutex<HashSet<ListQuery>>,
    sender: mpsc::Sender<(StoreId, StoreUpdate)>,
    updates: mpsc::Receiver<(StoreId, StoreUpdate)>,
    watchers: JoinSet<()>,
}

impl Cache {
    pub fn new(client: &Client) -> Self {
        let (sender, updates) = mpsc::channel(BACKLOG);
        let client = client.clone();
        Self {
            client,
            stores: Vec::new(),
            by_scope: HashMap::new(),
            wanted: Mutex::default(),
            sender,
            updates,
            watchers: JoinSet::new(),
        }
    }

    /// The feed for `scope`, started if this is the first time that it is asked for.
    pub fn watch(&mut self, query: ListQuery) -> StoreId {
        *self.by_scope.entry(query).or_insert_with_key(|query| {
            let id = StoreId(self.stores.len());
            self.stores.push(Store::new(query.clone()));
            self.watchers.spawn(watcher::run(self.client.clone(), query.clone(), id, self.sender.clone()));
            id
        })
    }

    /// The feed for `scope`, if it has been started. If not, the next [`Self::changed`] starts it.
    pub fn peek(&self, query: ListQuery) -> Option<&Store> {
        let id = self.by_scope.get(&query);
        if id.is_none() {
            self.wanted.lock().insert(query);
        }
        id.map(|id| &self[*id])
    }

    /// Waits for an update, then takes in all that have arrived. Safe to cancel.
    pub async fn changed(&mut self) -> Vec<CacheEvent> {
        self.changed_by(BACKLOG).await
    }

    /// The same, for at most this many updates. Taken one at a time, not even the briefest flap is missed.
    pub async fn changed_by(&mut self, most: usize) -> Vec<CacheEvent> {
        for query in std::mem::take(self.wanted.get_mut()) {
            self.watch(query);
        }
        let mut updates = Vec::new();
        self.updates.recv_many(&mut updates, most).await;
        updates
            .into_iter()
            .map(|(store, update)| CacheEvent { store: store, key: self.stores[store.0].update(update) })
            .collect()
    }

    /// Takes in the answer to our own write, so that nothing older is seen from now on.
    pub fn record_write(&mut self, store: StoreId, object: Value) {
        let store = &mut self.stores[store.0];
        store.update(StoreUpdate::Changed(slim(object, store.query())));
    }
}

impl Index<StoreId> for Cache {
    type Output = Store;

    fn index(&self, id: StoreId) -> &Store {
        &self.stores[id.0]
    }
}

/// Drops what is large and never read.
fn slim(mut object: Value, query: &ListQuery) -> Value {
    if query.is_abridged && object.is_object() {
        let ready = object.condition("Ready").cloned();
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|key, _| !["annotations", "managedFields"].contains(&key.as_str()));
        }
        object["status"] = serde_json::json!({"conditions": Vec::from_iter(ready)});
    }
    settle_core::ownership::pack(&mut object);
    if object["kind"] == "Node"
        && let Some(status) = object.get_mut("status").and_then(Value::as_object_mut)
    {
        status.remove("images");
    }
    object
}
