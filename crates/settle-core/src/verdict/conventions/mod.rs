//! Evaluates a custom resource that has no rule, by the conventions that most controllers follow.
//!
//! Conditions, fields and counters each add to the [`Evidence`], which is then weighed. A guess from words is
//! too weak a ground to end a run on, so the verdict is `failed` only for the `Stalled` condition, which is
//! defined to mean that.

mod at_rest;
mod columns;
mod conditions;
mod counters;
mod evidence;
mod fields;
mod kind_names;
mod messages;
mod phases;
mod silence;
mod vocabulary;
mod words;

use serde_json::Value;

use self::evidence::Evidence;
pub(super) use self::silence::NO_STATUS_YET;
use super::{
    context::Context,
    state::{State, Verdict},
    status::{UNOBSERVED, explain, is_stale},
    status_contract::StatusContract,
};
use crate::Json;

/// Returns the verdict that the object's status suggests. If it suggests nothing, the CRD and the object's
/// age decide.
pub(super) fn evaluate(object: &Value, context: &Context) -> Verdict {
    match read_with(object, context.status_contract.as_ref()) {
        // A phase that is not understood may be the first of several.
        Some(Verdict { state: State::Unverified, reason, .. }) if context.is_in_grace() => {
            Verdict::pending(reason)
        }
        Some(verdict) => verdict,
        None => silence::evaluate(object, context),
    }
}

/// Returns the verdict that the object's status suggests, or `None` if it says nothing about readiness.
pub(super) fn read(object: &Value) -> Option<Verdict> {
    read_with(object, None)
}

fn read_with(object: &Value, contract: Option<&StatusContract>) -> Option<Verdict> {
    let status = &object["status"];
    if is_stale(object, status) {
        return Some(Verdict::pending(UNOBSERVED));
    }
    if let Some(stalled) = object.true_condition("Stalled").filter(|condition| !is_stale(object, condition)) {
        return Some(Verdict::failed(explain(stalled)));
    }
    let is_wanted_off = at_rest::is_wanted(object);
    if is_wanted_off {
        let is_current = !object.condition("Ready").is_some_and(|ready| is_stale(object, ready));
        if let Some(state) = at_rest::reached(object).filter(|_| is_current) {
            return Some(Verdict::ready(format!("{state}, as its spec asks")));
        }
        if let Some(state) = at_rest::outstanding(object) {
            return Some(Verdict::pending(format!("its spec asks for {state}, and it is still running")));
        }
    }
    let mut evidence = Evidence::default();
    fields::read(object, contract, is_wanted_off, &mut evidence);
    if let Some(contract) = contract.filter(|_| !is_wanted_off && !silence::is_blank(status)) {
        columns::read(object, contract, &mut evidence);
    }
    match evidence.weigh() {
        Some(verdict) if verdict.state != State::Unverified => Some(verdict),
        unclear => messages::unexplained_trouble(status).map(Verdict::pending).or(unclear),
    }
}

#[cfg(test)]
mod tests;
