//! Proves that each Ingress and HTTPRoute is routed, by sending a real request to each pod of its controller.
//!
//! A route's status does not show whether its controller has loaded it. A controller loads a change within seconds or
//! not at all, so every wait here counts from the latest change to the route or to the pods on its way. A run on a
//! quiet cluster therefore does not wait.

mod entrances;
mod probe;

pub(crate) use self::probe::probe_all;
