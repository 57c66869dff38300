//! The interface through which a diagnosis sees the cluster.

use jiff::Timestamp;
use serde_json::Value;

use crate::verdict::Verdict;

/// Gives a diagnosis the objects around the one that it examines. Whatever cannot be read counts as absent.
pub trait ObjectLookup {
    /// Returns every object of a kind in a namespace.
    fn all(&self, kind: (&str, &str), namespace: &str) -> Vec<&Value>;
    fn get(&self, kind: (&str, &str), namespace: &str, name: &str) -> Option<&Value>;
    /// Returns the pods that a workload or a Service selects.
    fn pods(&self, object: &Value) -> Vec<&Value>;
    /// Returns the Events that report trouble with this object.
    fn events(&self, object: &Value) -> Vec<&Value>;
    fn verdict(&self, object: &Value) -> Verdict;
    /// Returns the time at which the run began, by the cluster's clock.
    fn began(&self) -> Timestamp;
}
