//! Judges a custom resource by the habits that most controllers share.
//!
//! Conditions, fields and counters each add to the [`Evidence`], which is then weighed. Words are too weak a
//! ground to end a run on, so only `Stalled`, which is defined to mean that, gives `failed`.

mod conditions;
mod counters;
mod fields;
mod words;

use serde_json::Value;

use super::{Context, StatusContract, UNOBSERVED, Verdict, explain, is_stale};
use crate::Json;

pub(super) const SILENT: &str = "no controller has reported its status yet";

/// The first finding of each weight, heaviest first.
#[derive(Default)]
struct Evidence {
    against: Option<String>,
    /// A summary such as `Ready` is true.
    vouched: Option<String>,
    /// Trouble in a detail, which the controller has already weighed if it wrote a summary.
    doubt: Option<String>,
    support: Option<String>,
}

impl Evidence {
    fn against(&mut self, finding: impl Into<String>) {
        self.against.get_or_insert(finding.into());
    }

    fn vouches(&mut self, finding: String) {
        self.vouched.get_or_insert(finding);
    }

    fn doubts(&mut self, finding: String) {
        self.doubt.get_or_insert(finding);
    }

    fn supports(&mut self, finding: String) {
        self.support.get_or_insert(finding);
    }

    fn weigh(self) -> Option<Verdict> {
        (self.against.map(Verdict::pending))
            .or(self.vouched.map(Verdict::ready))
            .or(self.doubt.map(Verdict::pending))
            .or(self.support.map(Verdict::ready))
    }
}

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

/// Whether it holds only what a schema's defaults or a Go struct's zero values would put there.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || value == "" || value == 0 || value == false,
    }
}

/// What the status says, if it says anything.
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
    evidence.weigh().or_else(|| fields::remark(status).map(Verdict::pending))
}

fn without_status(context: &Context) -> Verdict {
    match context.status_contract {
        Some(StatusContract::Nothing) => Verdict::ready(""),
        Some(StatusContract::Due) => Verdict::pending(SILENT),
        _ if context.is_in_grace() => Verdict::pending("no status yet"),
        _ => Verdict::unverified("no controller has reported its status"),
    }
}

#[cfg(test)]
mod tests;
