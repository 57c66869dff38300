//! Lets the rules of diagnosis read the run's view, which starts any watch that they turn out to need.

use std::cell::Cell;

use jiff::Timestamp;
use serde_json::Value;
use settle_core::{
    Json,
    diagnosis::{self, Finding, ObjectLookup},
    verdict::Verdict,
};
use settle_kube::{Resource, cache::Store};

use crate::{readiness::Evaluator, view::NotSynced};

/// Returns the reasons why `object` is not ready, once everything that they rest on can be seen. `run_began` is by the
/// API server's clock.
pub(super) fn examine(
    evaluator: &Evaluator,
    object: &Value,
    run_began: Timestamp,
) -> Result<Vec<Finding>, NotSynced> {
    let lookup = CacheLookup { evaluator, run_began, missed_a_store: Cell::new(false) };
    let findings = diagnosis::examine(object, &lookup);
    if lookup.missed_a_store.get() { Err(NotSynced) } else { Ok(findings) }
}

struct CacheLookup<'a> {
    evaluator: &'a Evaluator,
    run_began: Timestamp,
    /// A store was not synced, so the rules took its objects to be absent and their findings cannot be trusted.
    missed_a_store: Cell<bool>,
}

impl<'a> CacheLookup<'a> {
    fn synced<T>(&self, read: Result<Option<T>, NotSynced>) -> Option<T> {
        read.unwrap_or_else(|NotSynced| {
            self.missed_a_store.set(true);
            None
        })
    }

    fn store(&self, kind: (&str, &str), namespace: &str) -> Option<&'a Store> {
        self.synced(self.evaluator.view.get_or_watch(Resource::v1(kind).in_namespace(namespace)))
    }
}

impl ObjectLookup for CacheLookup<'_> {
    fn all(&self, kind: (&str, &str), namespace: &str) -> Vec<&Value> {
        objects(self.store(kind, namespace)).collect()
    }

    fn get(&self, kind: (&str, &str), namespace: &str, name: &str) -> Option<&Value> {
        self.store(kind, namespace)?.get(namespace, name)
    }

    fn pods(&self, object: &Value) -> Vec<&Value> {
        self.synced(self.evaluator.view.pods_of(object)).map(|pods| pods.objects()).unwrap_or_default()
    }

    fn events(&self, object: &Value) -> Vec<&Value> {
        // Kubernetes does not mark all of a claim's troubles as warnings.
        let fields = match object["kind"].text() {
            "PersistentVolumeClaim" => "involvedObject.kind=PersistentVolumeClaim",
            _ => "type=Warning",
        };
        // Events about cluster-scoped objects are kept in the default namespace.
        let namespace = if object.namespace().is_empty() { "default" } else { object.namespace() };
        let query = Resource::v1(("", "Event")).in_namespace(namespace).with_fields(fields);
        let events = self.synced(self.evaluator.view.get_or_watch(query));
        objects(events).filter(|event| event["involvedObject"]["uid"] == object.uid()).collect()
    }

    fn verdict(&self, object: &Value) -> Verdict {
        self.evaluator.evaluate_alone(object)
    }

    fn began(&self) -> Timestamp {
        self.run_began
    }
}

fn objects(store: Option<&Store>) -> impl Iterator<Item = &Value> {
    store.into_iter().flat_map(Store::objects)
}
