//! Readiness rules for the built-in kinds that govern other objects. Each is ready once it is in force,
//! whatever the state of the objects that it governs.

use serde_json::Value;

use super::{
    context::Context,
    state::Verdict,
    status::{UNOBSERVED, explain, is_stale},
    workloads::is_unobserved,
};
use crate::{Json, text::count};

/// A HorizontalPodAutoscaler is ready once it is able to scale. Its controller looks only every 15 seconds
/// and metrics can take minutes, so neither is waited for.
pub(super) fn autoscaler(object: &Value) -> Verdict {
    // `autoscaling/v1` keeps its conditions in an annotation.
    let annotated = object.annotation("autoscaling.alpha.kubernetes.io/conditions");
    let annotated: Option<Value> = annotated.and_then(|text| serde_json::from_str(text).ok());
    let conditions = annotated.as_ref().unwrap_or(&object["status"]["conditions"]).items();
    let false_condition =
        |name: &str| conditions.iter().find(|c| c["type"] == name && c["status"] == "False");
    match (false_condition("AbleToScale"), false_condition("ScalingActive")) {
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

/// A PodDisruptionBudget is ready once its controller has seen it, even if it allows no disruption. One over pods
/// that have no scalable owner can never count them, though they may all work.
pub(super) fn disruption_budget(object: &Value) -> Verdict {
    let status = &object["status"];
    let healthy = status["currentHealthy"].int();
    let desired = status["desiredHealthy"].int();
    match object.condition("DisruptionAllowed") {
        Some(failure) if failure["reason"] == "SyncFailed" && !is_stale(object, failure) => {
            Verdict::unverified(format!(
                "cannot count its pods, and so allows no disruption: {}",
                explain(failure)
            ))
        }
        _ if is_unobserved(object) => Verdict::pending(UNOBSERVED),
        _ if healthy < desired => {
            Verdict::ready(format!("allows no disruption: {healthy} of {desired} pods healthy"))
        }
        _ => Verdict::ready(""),
    }
}

/// A ResourceQuota is ready once its status repeats the limits of its spec, since admission enforces those in
/// the status.
pub(super) fn quota(object: &Value) -> Verdict {
    let wanted = &object["spec"]["hard"];
    let enforced = &object["status"]["hard"];
    match wanted.fields().find(|(resource, limit)| enforced[resource.as_str()] != **limit) {
        Some((resource, _)) => Verdict::pending(format!("its limit on {resource} is not enforced yet")),
        None => Verdict::ready(""),
    }
}

/// A FlowSchema is ready unless it refers to a priority level that does not exist.
pub(super) fn flow_schema(object: &Value, context: &Context) -> Verdict {
    match object.condition("Dangling") {
        Some(dangling) if dangling["status"] == "True" => Verdict::pending(explain(dangling)),
        None if context.is_in_grace() => Verdict::pending(UNOBSERVED),
        _ => Verdict::ready(""),
    }
}

/// A ValidatingAdmissionPolicy is ready once its expressions have been type-checked. That check is only
/// advice, and its controller can be turned off, so a policy that never gets one passes as unverified.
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
