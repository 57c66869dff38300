//! Rules for the built-in kinds that govern other objects. Each is ready once it is in force, whatever the
//! state of what it governs.

use serde_json::Value;

use super::{Context, UNOBSERVED, Verdict, explain, is_stale, workloads::is_unobserved};
use crate::{Json, text::count};

/// Its controller looks only every 15 seconds, and metrics can take minutes: neither is waited for.
pub(super) fn autoscaler(object: &Value) -> Verdict {
    // `autoscaling/v1` keeps its conditions in an annotation.
    let annotated = object.annotation("autoscaling.alpha.kubernetes.io/conditions");
    let annotated: Option<Value> = annotated.and_then(|text| serde_json::from_str(text).ok());
    let conditions = annotated.as_ref().unwrap_or(&object["status"]["conditions"]).items();
    let denied = |name: &str| conditions.iter().find(|c| c["type"] == name && c["status"] == "False");
    match (denied("AbleToScale"), denied("ScalingActive")) {
        (Some(unable), _) => Verdict::pending(explain(unable)),
        (_, Some(idle)) => match idle["reason"].text() {
            "ScalingDisabled" => Verdict::ready("idle while its target has no replicas"),
            "InvalidSelector" | "AmbiguousSelector" => Verdict::pending(explain(idle)),
            _ => Verdict::ready(format!("no metrics yet: {}", explain(idle))),
        },
        _ if conditions.is_empty() => Verdict::unverified("its controller has not looked at it yet"),
        _ if conditions.iter().any(|c| c["type"] == "AbleToScale" && c["status"] == "True") => {
            Verdict::ready("able to scale")
        }
        _ => Verdict::pending("not able to scale yet"),
    }
}

pub(super) fn disruption_budget(object: &Value) -> Verdict {
    let status = &object["status"];
    let (healthy, desired) = (status["currentHealthy"].int(), status["desiredHealthy"].int());
    match object.condition("DisruptionAllowed") {
        Some(failure) if failure["reason"] == "SyncFailed" => Verdict::pending(explain(failure)),
        _ if is_unobserved(object) => Verdict::pending(UNOBSERVED),
        _ if healthy < desired => {
            Verdict::ready(format!("allows no disruption: {healthy} of {desired} pods healthy"))
        }
        _ => Verdict::ready(""),
    }
}

/// Admission enforces the limits in the status, not those in the spec.
pub(super) fn quota(object: &Value) -> Verdict {
    let (wanted, enforced) = (&object["spec"]["hard"], &object["status"]["hard"]);
    match wanted.fields().find(|(resource, limit)| enforced[resource.as_str()] != **limit) {
        Some((resource, _)) => Verdict::pending(format!("its limit on {resource} is not enforced yet")),
        None => Verdict::ready(""),
    }
}

pub(super) fn flow_schema(object: &Value) -> Verdict {
    object
        .true_condition("Dangling")
        .map_or(Verdict::ready(""), |dangling| Verdict::pending(explain(dangling)))
}

/// The status comes from a type check that is only advice, by a controller that can be turned off.
pub(super) fn admission(object: &Value, context: &Context) -> Verdict {
    let warnings = object["status"]["typeChecking"]["expressionWarnings"].items();
    match warnings.first() {
        _ if is_stale(object, &object["status"]) => Verdict::pending(UNOBSERVED),
        _ if is_unobserved(object) && context.is_in_grace() => Verdict::pending(UNOBSERVED),
        _ if is_unobserved(object) => Verdict::unverified("its expressions have not been type-checked"),
        Some(first) => Verdict::ready(format!(
            "{}, first in {}",
            count(warnings.len(), "type warning"),
            first["fieldRef"].text()
        )),
        None => Verdict::ready(""),
    }
}
