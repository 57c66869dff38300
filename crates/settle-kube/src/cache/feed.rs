//! The objects of one scope, and how far they can be trusted.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
};

use serde_json::Value;
use settle_core::Json;
use tokio::time::Instant;

use crate::{ApiError, Scope, retry};

/// Namespace and name.
pub type Key = (String, String);

#[derive(Debug, Clone)]
pub enum Status {
    /// Not listed yet.
    Loading,
    Current,
    /// The watch broke. The objects are as they last were, and are no evidence.
    Lost(ApiError),
    /// A ready server will not list this. The feed keeps asking.
    Refused(ApiError),
}

#[derive(Debug)]
pub struct Entry {
    pub object: Value,
    /// It was deleted, and `object` is its last state.
    pub is_gone: bool,
    /// When this generation of it was first seen.
    pub since: Instant,
}

#[derive(Debug)]
pub(super) enum Update {
    Listed { items: Vec<Value>, version: String },
    Changed(Value),
    Deleted(Value),
    Status(Status),
}

#[derive(Debug)]
pub struct Feed {
    scope: Scope,
    status: Status,
    /// When the status last became a different one.
    status_since: Instant,
    entries: BTreeMap<Key, Entry>,
}

impl Feed {
    pub(super) fn new(scope: Scope) -> Self {
        Self { scope, status: Status::Loading, status_since: Instant::now(), entries: BTreeMap::new() }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn is_current(&self) -> bool {
        matches!(self.status, Status::Current)
    }

    /// Why the feed is refused, once that can no longer be a passing thing.
    pub fn lasting_refusal(&self) -> Option<&ApiError> {
        match &self.status {
            Status::Refused(error) if retry::is_lasting(error, self.status_since.elapsed()) => Some(error),
            _ => None,
        }
    }

    pub fn entry(&self, namespace: &str, name: &str) -> Option<&Entry> {
        self.entries.get(&(namespace.to_owned(), name.to_owned()))
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Value> {
        self.entry(namespace, name).filter(|entry| !entry.is_gone).map(|entry| &entry.object)
    }

    /// Those of deleted objects too.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.entries.values().filter(|entry| !entry.is_gone).map(|entry| &entry.object)
    }

    /// Returns the key of the one object that changed, if only one did.
    pub(super) fn update(&mut self, update: Update) -> Option<Key> {
        match update {
            Update::Changed(object) => return Some(self.store(object, false)),
            Update::Deleted(object) => return Some(self.store(object, true)),
            Update::Status(status) => {
                if mem::discriminant(&status) != mem::discriminant(&self.status) {
                    self.status_since = Instant::now();
                }
                self.status = status;
            }
            Update::Listed { items, version } => {
                let listed: HashSet<Key> = items.into_iter().map(|item| self.store(item, false)).collect();
                for (key, entry) in &mut self.entries {
                    // Our own write can be newer than the list.
                    entry.is_gone |= !listed.contains(key) && !is_older(&version, version_of(&entry.object));
                }
                self.status = Status::Current;
            }
        }
        None
    }

    fn store(&mut self, object: Value, is_gone: bool) -> Key {
        let key = (object.namespace().to_owned(), object.name().to_owned());
        let known = self.entries.get(&key);
        if !known.is_some_and(|known| is_older(version_of(&object), version_of(&known.object))) {
            let same = |known: &&Entry| {
                ["uid", "generation"]
                    .iter()
                    .all(|field| known.object["metadata"][field] == object["metadata"][field])
            };
            let since = known.filter(same).map_or_else(Instant::now, |known| known.since);
            self.entries.insert(key.clone(), Entry { object, is_gone, since });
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

    fn feed() -> Feed {
        Feed::new(crate::Resource::v1(settle_core::kinds::NODE).within(""))
    }

    fn at(version: &str) -> Value {
        json!({"metadata": {"name": "a", "resourceVersion": version}})
    }

    #[test]
    fn a_lagging_watch_or_list_cannot_undo_our_write() {
        let mut feed = feed();
        feed.update(Update::Changed(at("10")));
        feed.update(Update::Changed(at("9")));
        feed.update(Update::Listed { items: vec![], version: "9".into() });
        assert_eq!(feed.get("", "a"), Some(&at("10")));
        feed.update(Update::Listed { items: vec![], version: "11".into() });
        assert_eq!(feed.get("", "a"), None);
    }

    #[test]
    fn a_late_answer_to_our_write_cannot_undo_a_deletion() {
        let mut feed = feed();
        feed.update(Update::Deleted(at("12")));
        feed.update(Update::Changed(at("10")));
        assert!(feed.entry("", "a").unwrap().is_gone);
    }
}
