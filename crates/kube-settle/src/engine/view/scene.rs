//! Diagnosis reads the same cache as everything else, and starts the feeds that it finds missing.

use std::cell::Cell;

use jiff::Timestamp;
use serde_json::Value;
use settle_core::{
    Json,
    diagnosis::{self, Finding, Scene},
    selector,
    verdict::{self, Context, Verdict},
};
use settle_kube::{Resource, cache::Feed};

use super::{NotYet, View};

struct Glance<'a> {
    view: &'a View,
    is_partial: Cell<bool>,
}

impl View {
    pub(in crate::engine) fn examine(&self, object: &Value) -> Result<Vec<Finding>, NotYet> {
        let glance = Glance { view: self, is_partial: Cell::new(false) };
        let findings = diagnosis::examine(object, &glance);
        if glance.is_partial.get() { Err(NotYet) } else { Ok(findings) }
    }
}

impl<'a> Glance<'a> {
    fn feed(&self, looked: Result<Option<&'a Feed>, NotYet>) -> Option<&'a Feed> {
        looked.inspect_err(|NotYet| self.is_partial.set(true)).ok().flatten()
    }

    fn objects(&self, looked: Result<Option<&'a Feed>, NotYet>) -> impl Iterator<Item = &'a Value> {
        self.feed(looked).into_iter().flat_map(Feed::objects)
    }
}

impl Scene for Glance<'_> {
    fn all(&self, kind: (&str, &str), namespace: &str) -> Vec<&Value> {
        self.objects(self.view.look(Resource::v1(kind).within(namespace))).collect()
    }

    fn get(&self, kind: (&str, &str), namespace: &str, name: &str) -> Option<&Value> {
        self.feed(self.view.look(Resource::v1(kind).within(namespace)))?.get(namespace, name)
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
        let events = self.view.look(Resource::v1(("", "Event")).within(namespace).with_fields(fields));
        self.objects(events).filter(|event| event["involvedObject"]["uid"] == object.uid()).collect()
    }

    fn verdict(&self, object: &Value) -> Verdict {
        verdict::judge(object, &Context::default(), &self.view.rules)
    }

    fn began(&self) -> Timestamp {
        self.view.began
    }
}
