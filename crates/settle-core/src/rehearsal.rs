//! Says which objects `--rehearse` leaves out, since on simulated nodes they could never work.

use crate::{GroupKind, Object, admission, kinds, pod_spec};

/// Returns why a rehearsal leaves this object out whatever the cluster serves, if it does.
pub fn omission(object: &Object) -> Option<&'static str> {
    admission::is_served_by_pods(&object.body).then_some("not registered, since no pod could serve it")
}

/// Returns why a rehearsal of `input` leaves out the objects of a kind that the cluster does not serve, if it does.
pub fn omission_of_kind(kind: &GroupKind, input: &[Object]) -> Option<&'static str> {
    let bodies = || input.iter().map(|object| &object.body);
    let has_its_crd = bodies().any(|body| body["kind"] == kinds::CRD.1 && kinds::defined_by(body) == *kind);
    let has_a_workload = bodies().any(|body| pod_spec::template(body).is_some());
    (!has_its_crd && has_a_workload).then_some("not applied, since no operator runs to install its kind")
}
