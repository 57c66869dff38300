//! Readiness rules for claims, volumes and their attachments.

use serde_json::Value;

use super::{
    context::{ClaimBinding, Context},
    state::Verdict,
};
use crate::Json;
use crate::quantity;

/// The annotation that a claim gets once a provisioner has been asked for its volume.
const PROVISIONER_ANNOTATION: &str = "volume.kubernetes.io/storage-provisioner";

/// A PersistentVolumeClaim is ready once it is bound, or if it is only waiting for a first pod to use it.
pub(super) fn claim(object: &Value, context: &Context) -> Verdict {
    let is_due = context.is_in_grace() || object.annotation(PROVISIONER_ANNOTATION).is_some();
    match (object["status"]["phase"].text(), context.claim_binding) {
        ("Bound", _) => bound_claim(object),
        ("Lost", _) => Verdict::failed("its volume is lost"),
        (_, ClaimBinding::OnFirstUse) => Verdict::ready("unused; it binds when a pod first uses it"),
        (_, ClaimBinding::Hidden) if !is_due => {
            Verdict::unverified("not bound, and this user may not see whether it only waits for a pod")
        }
        _ => Verdict::pending("not bound to a volume"),
    }
}

/// A claim that is bound is ready once its volume has the size and the attributes that it asks for.
fn bound_claim(object: &Value) -> Verdict {
    let (spec, status) = (&object["spec"], &object["status"]);
    let sizes = quantity::value(&status["capacity"]["storage"])
        .zip(quantity::value(&spec["resources"]["requests"]["storage"]));
    let is_too_small = sizes.is_some_and(|(capacity, request)| capacity < request);
    let attributes = spec["volumeAttributesClassName"].text();
    if object.true_condition("FileSystemResizePending").is_some() {
        Verdict::unverified("its volume is resized, and its file system grows once a pod has it mounted")
    } else if is_too_small || object.true_condition("Resizing").is_some() {
        Verdict::pending("its volume is being resized")
    } else if !attributes.is_empty() && status["currentVolumeAttributesClassName"] != attributes {
        Verdict::pending(format!("its volume does not have the attributes {attributes} yet"))
    } else {
        Verdict::ready("bound")
    }
}

pub(super) fn volume(object: &Value) -> Verdict {
    match object["status"]["phase"].text() {
        phase @ ("Available" | "Bound" | "Released") => Verdict::ready(phase.to_lowercase()),
        "Failed" => Verdict::failed(format!("failed: {}", object["status"]["message"].text())),
        _ => Verdict::pending("not available yet"),
    }
}

pub(super) fn volume_attachment(object: &Value) -> Verdict {
    match object["status"]["attachError"]["message"].as_str() {
        _ if object["status"]["attached"] == true => Verdict::ready("attached"),
        Some(error) => Verdict::pending(format!("not attached: {error}")),
        None => Verdict::pending("not attached yet"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::{
        State::*,
        tests::{check, object},
    };

    #[test]
    fn a_bound_claim_waits_for_the_change_that_it_asks_for() {
        let two = "resources: {requests: {storage: 2Gi}}";
        let file_system = "conditions: [{type: FileSystemResizePending, status: 'True'}]";
        check(
            "v1",
            "PersistentVolumeClaim",
            &[
                (two, "phase: Bound, capacity: {storage: 2G}", Pending, "resized"),
                (two, "phase: Bound, capacity: {storage: 2048Mi}", Ready, "bound"),
                (two, "phase: Bound, capacity: {storage: 1Ti}", Ready, "bound"),
                (
                    two,
                    &format!("phase: Bound, capacity: {{storage: 1Gi}}, {file_system}"),
                    Unverified,
                    "grows",
                ),
                ("volumeAttributesClassName: fast", "phase: Bound", Pending, "attributes fast"),
            ],
        );
    }

    #[test]
    fn a_claim_that_cannot_be_judged_is_unverified_unless_a_provisioner_is_at_work() {
        let context = Context { claim_binding: ClaimBinding::Hidden, ..Context::default() };
        let mut unbound = object("v1", "PersistentVolumeClaim", "", "phase: Pending");
        assert_eq!(claim(&unbound, &context).state, Unverified);
        unbound["metadata"]["annotations"][PROVISIONER_ANNOTATION] = "example.test/disk".into();
        assert_eq!(claim(&unbound, &context).state, Pending);
    }
}
