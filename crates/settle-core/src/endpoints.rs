//! Reads the EndpointSlices of a Service.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Json;

/// The label by which an EndpointSlice names its Service.
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// Returns the endpoints of a slice that get requests.
pub fn ready(slice: &Value) -> impl Iterator<Item = &Value> {
    slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false)
}

/// Returns the names of the pods that get the requests for one port of a Service, each with the port that it gets them on.
pub fn pods_behind<'a>(slices: impl IntoIterator<Item = &'a Value>, port: &Value) -> BTreeMap<&'a str, i64> {
    let mut pods = BTreeMap::new();
    for slice in slices {
        let is_same_port = |target: &&Value| target["name"].text() == port["name"].text();
        let Some(target) = slice["ports"].items().iter().find(is_same_port) else { continue };
        let names = ready(slice).filter_map(|endpoint| endpoint["targetRef"]["name"].as_str());
        pods.extend(names.map(|name| (name, target["port"].int())));
    }
    pods
}
