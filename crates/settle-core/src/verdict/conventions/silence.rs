//! Gives the verdict on an object whose status says nothing about readiness, or which has no status.

use serde_json::Value;

use super::{at_rest, kind_names, words};
use crate::{
    Json,
    verdict::{context::Context, state::Verdict, status_contract::Promise},
};

/// The reason for a pending verdict on an object that should get a status and has none.
pub(in crate::verdict) const NO_STATUS_YET: &str = "no controller has reported its status yet";

/// Returns the verdict that the object's CRD and age suggest.
pub(super) fn evaluate(object: &Value, context: &Context) -> Verdict {
    let status = &object["status"];
    let promise = context.status_contract.as_ref().map(|contract| contract.promise);
    let may_stay_silent = kind_names::is_configuration(object) || at_rest::is_wanted(object);
    if status["conditions"].as_array().is_some_and(Vec::is_empty) && !may_stay_silent {
        Verdict::pending("its list of conditions is still empty")
    } else if is_blank(status) {
        without_status(object, promise, context)
    } else if let Some(key) = ["phase", "state"].iter().find(|key| status[key] == "" && !may_stay_silent) {
        Verdict::pending(format!("{key} is still empty"))
    } else if kind_names::runs_to_completion(object) && is_under_way(status) {
        Verdict::pending("it has started and not finished")
    } else if promise == Some(Promise::Due) && context.is_in_grace() {
        // A controller's first write is often an identifier, with the verdict to follow.
        Verdict::pending("no verdict yet")
    } else {
        Verdict::unverified("its status does not tell whether it works")
    }
}

/// Returns true if a status holds only zero values, such as a schema's defaults or an empty Go struct would
/// put there.
pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || value == "" || value == 0 || value == false,
    }
}

fn without_status(object: &Value, promise: Option<Promise>, context: &Context) -> Verdict {
    let is_off = at_rest::is_wanted(object);
    // A finalizer shows that a controller has taken the object on, whatever its kind is called.
    let is_plain_data =
        kind_names::is_configuration(object) && object["metadata"]["finalizers"].items().is_empty();
    // An object from a file has no age, so nothing shows that its controller has had time to answer.
    let may_be_new = context.age.is_none() && !is_plain_data && !is_off;
    match promise {
        Some(Promise::Nothing) => Verdict::ready(""),
        Some(Promise::Due) if !is_off => Verdict::pending(NO_STATUS_YET),
        Some(Promise::Declared) if may_be_new => Verdict::pending(NO_STATUS_YET),
        None if may_be_new => Verdict::pending("no status, and no CRD to show that it needs none"),
        _ if context.is_in_grace() => Verdict::pending("no status yet"),
        _ => Verdict::unverified("no controller has reported its status"),
    }
}

/// Returns true if a status has a time of starting and none of finishing.
fn is_under_way(status: &Value) -> bool {
    let has_time =
        |names| status.fields().any(|(key, value)| value.time().is_some() && words::mentions(key, names));
    has_time("start started")
        && !has_time("completion completed complete finish finished end ended stop stopped")
}
