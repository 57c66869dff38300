//! Judges a custom resource by the habits that most controllers share.

use std::time::Duration;

use serde_json::Value;

use super::{Context, Promise, UNOBSERVED, Verdict, explain, is_stale};
use crate::Json;

/// How long a controller gets to write a status that its CRD merely declares.
const STATUS_GRACE: Duration = Duration::from_secs(3);

pub(super) fn judge(object: &Value, context: &Context) -> Verdict {
    let status = &object["status"];
    if status.fields().next().is_none() {
        return without_status(context);
    }
    if is_stale(object, status) {
        return Verdict::pending(UNOBSERVED);
    }
    if let Some(stalled) = object.true_condition("Stalled").filter(|condition| !is_stale(object, condition)) {
        return Verdict::failed(explain(stalled));
    }
    if let Some(busy) = object.true_condition("Reconciling") {
        return Verdict::pending(explain(busy));
    }
    match (object.condition("Ready").or(object.condition("Available")), status["phase"].text()) {
        (Some(condition), _) if is_stale(object, condition) => Verdict::pending(UNOBSERVED),
        (Some(condition), _) if condition["status"] == "True" => Verdict::ready(explain(condition)),
        (Some(condition), _) => Verdict::pending(explain(condition)),
        (None, phase @ ("Ready" | "Running" | "Active" | "Succeeded")) => {
            Verdict::ready(format!("phase {phase}"))
        }
        (None, phase @ ("Pending" | "Failed")) => Verdict::pending(format!("phase {phase}")),
        (None, _) => Verdict::unverified("its status does not tell whether it works"),
    }
}

pub(super) fn read(object: &Value) -> Option<Verdict> {
    Some(judge(object, &Context::default()))
}

fn without_status(context: &Context) -> Verdict {
    match context.promise {
        Some(Promise::Nothing) => Verdict::ready(""),
        Some(Promise::Due) => Verdict::pending("no controller has reported its status yet"),
        _ if context.age.is_some_and(|age| age < STATUS_GRACE) => Verdict::pending("no status yet"),
        _ => Verdict::unverified("no controller has reported its status"),
    }
}
