//! One live view of the cluster, shared by comparing and waiting.
//!
//! Each [`Scope`] has one feed, filled by a task that lists and then watches. Updates take effect only
//! inside [`Cache::changed`], so the view holds still while its owner looks at it, without locks.

mod feed;
mod watcher;

use std::{
    collections::{HashMap, HashSet},
    ops::Index,
};

pub use feed::{Entry, Feed, Key, Status};
use parking_lot::Mutex;
use serde_json::Value;
use settle_core::Json;
use tokio::{sync::mpsc, task::JoinSet};

use self::feed::Update;
use crate::{Client, Scope};

/// Lets watchers run ahead of the owner, but not without bound.
pub const BACKLOG: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FeedId(usize);

#[derive(Debug)]
pub struct Change {
    pub feed: FeedId,
    /// `None` if the feed's status changed, or any of its objects may have.
    pub key: Option<Key>,
}

pub struct Cache {
    client: Client,
    feeds: Vec<Feed>,
    by_scope: HashMap<Scope, FeedId>,
    wanted: Mutex<HashSet<Scope>>,
    sender: mpsc::Sender<(FeedId, Update)>,
    updates: mpsc::Receiver<(FeedId, Update)>,
    watchers: JoinSet<()>,
}

impl Cache {
    pub fn new(client: &Client) -> Self {
        let (sender, updates) = mpsc::channel(BACKLOG);
        let client = client.clone();
        Self {
            client,
            feeds: Vec::new(),
            by_scope: HashMap::new(),
            wanted: Mutex::default(),
            sender,
            updates,
            watchers: JoinSet::new(),
        }
    }

    /// The feed for `scope`, started if this is the first time that it is asked for.
    pub fn watch(&mut self, scope: Scope) -> FeedId {
        *self.by_scope.entry(scope).or_insert_with_key(|scope| {
            let id = FeedId(self.feeds.len());
            self.feeds.push(Feed::new(scope.clone()));
            self.watchers.spawn(watcher::run(self.client.clone(), scope.clone(), id, self.sender.clone()));
            id
        })
    }

    /// The feed for `scope`, if it has been started. If not, the next [`Self::changed`] starts it.
    pub fn peek(&self, scope: Scope) -> Option<&Feed> {
        let id = self.by_scope.get(&scope);
        if id.is_none() {
            self.wanted.lock().insert(scope);
        }
        id.map(|id| &self[*id])
    }

    /// Waits for an update, then takes in all that have arrived. Safe to cancel.
    pub async fn changed(&mut self) -> Vec<Change> {
        self.changed_by(BACKLOG).await
    }

    /// The same, for at most this many updates. Taken one at a time, not even the briefest flap is missed.
    pub async fn changed_by(&mut self, most: usize) -> Vec<Change> {
        for scope in std::mem::take(self.wanted.get_mut()) {
            self.watch(scope);
        }
        let mut updates = Vec::new();
        self.updates.recv_many(&mut updates, most).await;
        updates
            .into_iter()
            .map(|(feed, update)| Change { feed, key: self.feeds[feed.0].update(update) })
            .collect()
    }

    /// Takes in the answer to our own write, so that nothing older is seen from now on.
    pub fn offer(&mut self, feed: FeedId, object: Value) {
        let feed = &mut self.feeds[feed.0];
        feed.update(Update::Changed(slim(object, feed.scope())));
    }
}

impl Index<FeedId> for Cache {
    type Output = Feed;

    fn index(&self, id: FeedId) -> &Feed {
        &self.feeds[id.0]
    }
}

/// Drops what is large and never read.
fn slim(mut object: Value, scope: &Scope) -> Value {
    if scope.is_abridged && object.is_object() {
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
