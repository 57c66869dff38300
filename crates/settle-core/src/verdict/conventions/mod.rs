//! Evaluates a custom resource that has no rule, by the conventions that most controllers follow.
//!
//! Conditions, fields and counters each add to the [`Evidence`], which is then weighed. A guess from words is
//! too weak a ground to end a run on, so the verdict is `failed` only for the `Stalled` condition, which is
//! defined to mean that.

mod conditions;
mod counters;
mod evidence;
mod fields;
mod words;

use serde_json::Value;

use self::evidence::Evidence;
use super::{
    context::Context,
    state::Verdict,
    status::{UNOBSERVED, explain, is_stale},
    status_contract::StatusContract,
};
use crate::Json;

/// The reason for a pending verdict on an object that should get a status and has none.
pub(super) const NO_STATUS_YET: &str = "no controller has reported its status yet";

/// Returns the verdict that the object's status suggests. If it suggests nothing, the CRD and the object's
/// age decide.
pub(super) fn evaluate(object: &Value, context: &Context) -> Verdict {
    match read(object) {
        Some(verdict) => verdict,
        None if is_blank(&object["status"]) => without_status(context),
        // A controller's first write is often an identifier, with the verdict to follow.
        None if context.status_contract == Some(StatusContract::Due) && context.is_in_grace() => {
            Verdict::pending("no verdict yet")
        }
        None => Verdict::unverified("its status does not tell whether it works"),
    }
}

/// Returns true if a status holds only zero values, such as a schema's defaults or an empty Go struct would
/// put there.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || value == "" || value == 0 || value == false,
    }
}

/// Returns the verdict that the object's status suggests, or `None` if it says nothing about readiness.
pub(super) fn read(object: &Value) -> Option<Verdict> {
    let status = &object["status"];
    if is_stale(object, status) {
        return Some(Verdict::pending(UNOBSERVED));
    }
    if let Some(stalled) = object.true_condition("Stalled").filter(|condition| !is_stale(object, condition)) {
        return Some(Verdict::failed(explain(stalled)));
    }
    let mut evidence = Evidence::default();
    fields::read(object, &mut evidence);
    evidence.weigh().or_else(|| fields::unexplained_trouble(status).map(Verdict::pending))
}

/// Returns the verdict on an object that has no status, which depends on whether its CRD promises one.
fn without_status(context: &Context) -> Verdict {
    match context.status_contract {
        Some(StatusContract::Nothing) => Verdict::ready(""),
        Some(StatusContract::Due) => Verdict::pending(NO_STATUS_YET),
        _ if context.is_in_grace() => Verdict::pending("no status yet"),
        _ => Verdict::unverified("no controller has reported its status"),
    }
}

#[cfg(test)]
mod tests;
