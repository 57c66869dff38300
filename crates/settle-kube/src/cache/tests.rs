use std::{borrow::Cow, time::Duration};

use serde_json::{Value, json};
use settle_core::kinds;
use tokio::time::Instant;

use super::{Store, StoreId, StoreUpdate, Stores};
use crate::Resource;

/// One store, and a clock that moves on with each call.
struct Fixture {
    stores: Stores,
    id: StoreId,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let mut stores = Stores::default();
        let id = stores.watch(Resource::v1(kinds::NODE).in_namespace(""));
        Self { stores, id, now: Instant::now() }
    }

    fn store(&self) -> &Store {
        &self.stores[self.id]
    }

    fn tick(&mut self) -> Instant {
        self.now += Duration::from_secs(1);
        self.now
    }

    fn update(&mut self, update: StoreUpdate) {
        let now = self.tick();
        self.stores.apply(vec![(self.id, update)], now);
    }

    fn list(&mut self, items: Vec<Value>, version: u32) {
        let requested_at = self.tick();
        let items = items.into_iter().map(Into::into).collect();
        self.update(StoreUpdate::Listed { items, version: version.to_string(), requested_at });
    }

    fn write(&mut self, object: Value) {
        let now = self.tick();
        self.stores.record_write(self.id, object, now);
    }
}

fn node(name: &str, version: u32) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version.to_string()}})
}

#[test]
fn a_lagging_watch_or_list_cannot_undo_our_write() {
    let mut cache = Fixture::new();
    cache.list(vec![], 8);
    let requested_at = cache.tick();
    cache.write(node("a", 10));
    cache.update(StoreUpdate::Changed(node("a", 9)));
    cache.update(StoreUpdate::Listed { items: vec![], version: "9".into(), requested_at });
    assert_eq!(cache.store().get("", "a"), Some(&node("a", 10)));
    cache.list(vec![], 11);
    assert_eq!(cache.store().get("", "a"), None);
}

#[test]
fn a_late_answer_to_our_write_cannot_undo_a_deletion() {
    let mut watched = Fixture::new();
    watched.list(vec![], 8);
    watched.update(StoreUpdate::Deleted(node("a", 12)));
    watched.update(StoreUpdate::Changed(node("b", 13)));
    watched.write(node("a", 10));
    assert_eq!(watched.store().get("", "a"), None);

    let mut relisted = Fixture::new();
    relisted.stores.keep_deleted_objects(relisted.id);
    relisted.list(vec![], 12);
    relisted.write(node("a", 10));
    assert!(relisted.store().entry("", "a").unwrap().is_deleted);
}

#[test]
fn a_list_after_an_etcd_restore_replaces_everything() {
    let mut cache = Fixture::new();
    cache.stores.keep_deleted_objects(cache.id);
    cache.list(vec![node("older", 100), node("lost", 101)], 101);
    cache.write(node("written", 102));

    cache.list(vec![node("older", 40)], 50);
    assert_eq!(Vec::from_iter(cache.store().objects()), [&node("older", 40)]);

    cache.update(StoreUpdate::Changed(node("lost", 51)));
    cache.write(node("written", 52));
    assert_eq!(cache.store().get("", "lost"), Some(&node("lost", 51)));
    assert_eq!(cache.store().get("", "written"), Some(&node("written", 52)));
}

#[test]
fn a_deleted_object_is_dropped_once_its_deletion_has_been_delivered() {
    let mut cache = Fixture::new();
    cache.list(vec![node("watched", 1), node("unlisted", 2)], 2);
    cache.update(StoreUpdate::Deleted(node("watched", 3)));
    assert!(cache.store().entry("", "watched").unwrap().is_deleted);
    cache.list(vec![], 4);
    cache.update(StoreUpdate::Changed(node("new", 5)));
    assert_eq!(Vec::from_iter(cache.store().keys()), [&(String::new(), "new".to_owned())]);
}

#[test]
fn a_store_can_be_asked_to_keep_deleted_objects() {
    let mut cache = Fixture::new();
    cache.stores.keep_deleted_objects(cache.id);
    cache.list(vec![node("a", 1)], 1);
    cache.update(StoreUpdate::Deleted(node("a", 2)));
    cache.update(StoreUpdate::Changed(node("b", 3)));
    assert_eq!(*cache.store().entry("", "a").unwrap().object, node("a", 2));
}

#[test]
fn an_object_that_is_held_as_text_reads_and_ages_as_before() {
    let mut object = node("a", 10);
    object["spec"] =
        json!({"text": "\"é\u{0}\n", "whole": u64::MAX, "fraction": 0.21659939713061338, "none": null});
    let mut cache = Fixture::new();
    cache.list(vec![], 8);
    cache.write(object.clone());
    let written_at = cache.now;
    let key = (String::new(), "a".to_owned());

    cache.stores.compact(cache.id, &key);
    assert!(matches!(cache.store().peek("", "a"), Some(Cow::Owned(peeked)) if peeked == object));
    cache.update(StoreUpdate::Changed(node("a", 9)));
    assert_eq!(cache.store().get("", "a"), Some(&object));

    cache.stores.compact(cache.id, &key);
    cache.list(vec![object], 10);
    assert_eq!(cache.store().entry("", "a").unwrap().changed_at, written_at);
}

#[test]
fn a_requested_store_keeps_its_id_and_is_started_once() {
    let mut stores = Stores::default();
    let query = |name| Resource::v1(kinds::NODE).in_namespace("").named(name);
    let (requested, _) = stores.request(query("a"));
    let watched = stores.watch(query("b"));
    assert_eq!(stores.watch(query("a")), requested);
    assert_eq!(stores.take_new_watches(), [(requested, query("a")), (watched, query("b"))]);
    assert_eq!(stores.take_new_watches(), []);
}
