//! Whether a live object is ready.

mod built_in;
mod conventions;
mod expression;
mod policies;
mod rules;
mod status_contract;
mod vetting;
mod workloads;

use std::{fmt, time::Duration};

pub(crate) use expression::Expression;
pub(crate) use rules::RuleSpec;
pub use rules::Rules;
use serde::Serialize;
use serde_json::Value;
pub use status_contract::StatusContract;

use crate::{GroupKind, Json, kinds};

/// A verdict on an object, or on a cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum State {
    Ready,
    Pending,
    /// Waiting will not help.
    Failed,
    /// It exists, and nothing tells whether it works.
    Unverified,
}

impl State {
    /// Whether it lets a run end well, `strict` aside.
    pub fn passes(self) -> bool {
        matches!(self, Self::Ready | Self::Unverified)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Pending => "pending",
            Self::Failed => "failed",
            Self::Unverified => "unverified",
        })
    }
}

/// Says whether an object is ready, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub state: State,
    /// This is empty only when the object is ready and its kind has no notion of readiness.
    pub reason: String,
    /// The user chose not to wait for this object.
    pub is_waived: bool,
}

impl Verdict {
    pub fn new(state: State, reason: impl Into<String>) -> Self {
        Self { state, reason: reason.into(), is_waived: false }
    }

    pub fn ready(reason: impl Into<String>) -> Self {
        Self::new(State::Ready, reason)
    }

    pub fn pending(reason: impl Into<String>) -> Self {
        Self::new(State::Pending, reason)
    }

    pub fn failed(reason: impl Into<String>) -> Self {
        Self::new(State::Failed, reason)
    }

    pub fn unverified(reason: impl Into<String>) -> Self {
        Self::new(State::Unverified, reason)
    }

    /// Returns the verdict on an object that the user chose not to wait for, with their note if they gave one.
    pub fn waived(note: Option<&str>) -> Self {
        let reason = match note {
            Some(note) => format!("waived: {note}"),
            None => "waived".to_owned(),
        };
        Self { is_waived: true, ..Self::unverified(reason) }
    }

    /// Returns true if `--strict` refuses this verdict: it is unverified, and the user has not waived the object.
    pub fn fails_strict(&self) -> bool {
        self.state == State::Unverified && !self.is_waived
    }
}

/// What a verdict may depend on besides the object. `None` means that it cannot be known.
#[derive(Debug, Clone, Default)]
pub struct Context {
    /// How long the object has been as its spec now is.
    pub age: Option<Duration>,
    /// For a custom resource: what its CRD says about a status.
    pub status_contract: Option<StatusContract>,
    /// For a DaemonSet: whether the cluster has any node.
    pub has_nodes: Option<bool>,
    /// For a claim: whether it stays unbound by design, because its class waits for a pod and none uses it.
    pub awaits_consumer: Option<bool>,
}

impl Context {
    /// Whether a controller may still be about to write a status that is not promised.
    fn is_in_grace(&self) -> bool {
        self.age.is_some_and(|age| age < Duration::from_secs(3))
    }
}

/// The first to answer decides: the user's rules, built-in kinds, the pack, conventions.
pub fn evaluate(object: &Value, context: &Context, rules: &Rules) -> Verdict {
    let kind = GroupKind::of(object);
    // A finished Job's outcome stands while its TTL removes it.
    if object.is_terminating() && kind.pair() != kinds::JOB && !rules.waives(&kind, object) {
        return Verdict::pending("is being deleted");
    }
    if let Some(verdict) = rules.by_user(&kind, object) {
        verdict
    } else if kinds::is_built_in(&kind) {
        built_in::evaluate(&kind, object, context)
    } else {
        rules.by_pack(&kind, object).unwrap_or_else(|| conventions::evaluate(object, context))
    }
}

/// Whether this kind's verdict can depend on pods, and so on whether nodes are real.
pub fn rests_on_nodes(kind: &GroupKind) -> bool {
    matches!(kind.pair(), ("apps", _) | kinds::JOB | ("", "Pod" | "Node" | "ReplicationController"))
}

/// Whether `holder` (a status or one condition) was written for an earlier spec.
/// Some controllers store the generation as text, and some store a hash there, which tells nothing.
pub(crate) fn is_stale(object: &Value, holder: &Value) -> bool {
    let observed = &holder["observedGeneration"];
    let observed = observed.as_i64().or_else(|| observed.text().parse().ok());
    observed.is_some_and(|observed| observed < object["metadata"]["generation"].int())
}

pub(crate) fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret"
}

pub(crate) const UNOBSERVED: &str = "its controller has not seen the latest change yet";

/// A condition's reason and message, or else its type and status.
pub(crate) fn explain(condition: &Value) -> String {
    match (condition["reason"].text(), condition["message"].text().trim()) {
        ("", "") => format!("{} is {}", condition["type"].text(), condition["status"].text()),
        (text, "") | ("", text) => text.to_owned(),
        (reason, message) => format!("{reason}: {message}"),
    }
}

#[cfg(test)]
pub(crate) mod tests;
