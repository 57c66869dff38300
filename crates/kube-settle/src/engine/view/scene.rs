//! Diagnosis reads the same cache as everything else, and starts the feeds that it finds missing.

use std::cell::Cell;

use jiff::Timestamp;
use serde_json::Value;
use settle_core::{
    Json,
    diagnosis::{self, Finding, ObjectLookup},
    selector,
    verdict::{self, Context, Verdict},
};
use settle_kube::{Resource, cache::Store};

use super::{ClusterView, NotSynced};

struct CacheLookup<'a> {
    view: &'a ClusterView,
    is_partial: Cell<bool>,
}

impl ClusterView {
    pub(in crate::engine) fn examine(&self, object: &Value) -> Result<Vec<Finding>, NotSynced> {
        let glance = CacheLookup { view: self, is_partial: Cell::new(false) };
        let findings = diagnosis::examine(object, &glance);
        if glance.is_partial.get() { Err(NotSynced) } else { Ok(findings) }
    }
}

impl<'a> CacheLookup<'a> {
    fn feed(&self, looked: Result<Option<&'a Store>, NotSynced>) -> Option<&'a Store> {
        looked.inspect_err(|NotSynced| self.is_partial.set(true)).ok().flatten()
    }

    fn objects(&self, looked: Result<Option<&'a Store>, NotSynced>) -> impl Iterator<Item = &'a Value> {
        self.feed(looked).into_iter().flat_map(Store::objects)
    }
}

impl ObjectLookup for CacheLookup<'_> {
    fn all(&self, kind: (&str, &str), namespace: &str) -> Vec<&Value> {
        self.objects(self.view.get_or_watch(Resource::v1(kind).in_namespace(namespace))).collect()
    }

    fn get(&self, kind: (&str, &str), namespace: &str, name: &str) -> Option<&Value> {
        self.feed(self.view.get_or_watch(Resource::v1(kind).in_namespace(namespace)))?.get(namespace, name)
    }

    fn pods(&self, object: &Value) -> Vec<&Value> {
        let selector = selector::of_pods(object).unwrap_or_default();
        self.objects(self.view.pod_feed(object))
            .filter(|pod| selector::matches(&selector, &pod["metadata"]["labels"]))
            .collect()
    }

    fn events(&self, object: &Value) -> Vec<&Value> {
        // A claim's troubles are not marked as warnings.
        let fields = match object["kind"].text() {
            "PersistentVolumeClaim" => "involvedObject.kind=PersistentVolumeClaim",
            _ => "type=Warning",
        };
        let namespace = if object.namespace().is_empty() { "default" } else { object.namespace() };
        let events =
            self.view.get_or_watch(Resource::v1(("", "Event")).in_namespace(namespace).with_fields(fields));
        self.objects(events).filter(|event| event["involvedObject"]["uid"] == object.uid()).collect()
    }

    fn verdict(&self, object: &Value) -> Verdict {
        verdict::evaluate(object, &Context::default(), &self.view.rules)
    }

    fn began(&self) -> Timestamp {
        self.view.began
    }
}
