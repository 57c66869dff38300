//! The result of evaluating an object: its state, and the reason for it.

use std::fmt;

use serde::Serialize;

/// Says whether an object, or a cluster, is ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum State {
    Ready,
    /// It is not ready yet, but may become so.
    Pending,
    /// It is not ready, and waiting will not help.
    Failed,
    /// It exists, but nothing shows whether it works.
    Unverified,
}

impl State {
    /// Returns true if a run can succeed with an object in this state, unless it is `--strict`.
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
    /// Whether the user chose not to wait for this object.
    pub is_waived: bool,
    /// Whether it is pending only because a new container has yet to stay up for long enough.
    pub awaits_uptime: bool,
}

impl Verdict {
    pub fn new(state: State, reason: impl Into<String>) -> Self {
        Self { state, reason: reason.into(), is_waived: false, awaits_uptime: false }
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

    /// Returns the verdict on an object that would be ready, if its new containers had been up for longer.
    pub fn awaiting_uptime(reason: impl Into<String>) -> Self {
        Self { awaits_uptime: true, ..Self::pending(reason) }
    }

    /// Returns true if what depends on the object may start.
    pub fn releases_dependents(&self) -> bool {
        self.state.passes() || self.awaits_uptime
    }

    /// Returns true if `--strict` refuses this verdict: it is unverified, and the user has not waived the object.
    pub fn fails_strict(&self) -> bool {
        self.state == State::Unverified && !self.is_waived
    }
}
