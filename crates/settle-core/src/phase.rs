//! Derives a cluster's phase, such as `Ready` or `Updating`, and defines the status that is stored with it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Class, Error, Result,
    lifecycle::{ChangeKind, ClusterChange},
};

/// The version of the stored status that this release writes.
const FORMAT: u64 = 1;
/// A condition's message is cut to this many characters, so that it fits in a Cluster resource.
const MAX_MESSAGE_LENGTH: usize = 2000;

/// Sums up in one word how a cluster compares with its spec.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// The cluster does not exist, and nothing has been started to create it.
    #[default]
    Pending,
    /// The cluster is being brought up for the first time.
    Creating,
    /// A change is under way, or has yet to be made.
    Updating,
    /// The cluster matches its spec, and everything in it is ready.
    Ready,
    /// No change is left to make, but something is stopped or not ready.
    Degraded,
    /// Something is wrong that waiting will not mend.
    Failed,
    Deleting,
}

/// Everything that [`derive()`] needs to know in order to choose a phase.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub is_deleting: bool,
    pub exists: bool,
    /// Whether the cluster is still being created, which it is until it has first been `Ready` or `Degraded`.
    pub is_new: bool,
    /// Whether the spec has changed since a run last worked on it.
    pub is_untried: bool,
    /// The changes that are still to be made, in order.
    pub changes: Vec<ClusterChange>,
    /// The operation in flight, whether Settle or someone else started it.
    pub operation: Option<String>,
    /// Whether `changes` come from an observation that was made after both the last operation and the verdict.
    pub is_fresh: bool,
    /// The outcome of waiting for the cluster and its addons, once there is one.
    pub verdict: Option<Result<()>>,
}

/// Chooses the phase for these facts. Nothing else sets a phase, so that all commands and the operator agree.
pub fn derive(facts: &Facts) -> Phase {
    let Facts { changes, operation, .. } = facts;
    let is_outstanding = operation.is_some() || !changes.is_empty();
    let is_next =
        |kind: ChangeKind| operation.is_none() && changes.first().is_some_and(|change| change.kind == kind);
    let error_class = facts.error().map(|error| error.class);
    let has_verdict = facts.verdict.is_some();

    if facts.is_deleting {
        return Phase::Deleting;
    }
    match error_class {
        None if has_verdict && facts.is_fresh && !is_outstanding => Phase::Ready,
        Some(Class::Failed) => Phase::Failed,
        _ if !facts.exists && operation.is_none() => Phase::Pending,
        Some(Class::Input) => Phase::Failed,
        _ if has_verdict && is_next(ChangeKind::Repair) => Phase::Failed,
        _ if has_verdict && is_next(ChangeKind::Start) => Phase::Degraded,
        Some(Class::NotReady) if !is_outstanding && !facts.is_untried => Phase::Degraded,
        _ if facts.is_new => Phase::Creating,
        _ => Phase::Updating,
    }
}

impl Facts {
    fn error(&self) -> Option<&Error> {
        self.verdict.as_ref()?.as_ref().err()
    }
}

/// One of a cluster's conditions, `Ready`, `Reconciling` or `Stalled`, in the form that Kubernetes uses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: Phase,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: String,
}

/// A change that a provider has started. It is stored so that a later run can go on waiting for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// The change, as it is shown to the user.
    pub change: String,
    /// What the provider polls the operation by. It is kept out of events and logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
}

/// Identifies the cluster that a file was applied to, so that a later run notices if it reaches another one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub provider: String,
    /// This is empty if the user may not read it.
    pub id: String,
    /// Where the cluster is, in words for messages.
    pub place: String,
}

impl Identity {
    /// One cluster may have many addresses, so those count only if an ID is not known.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        if self.id.is_empty() || other.id.is_empty() {
            self.place == other.place
        } else {
            self.id == other.id
        }
    }
}

/// What is remembered about a cluster between runs. For a Cluster resource, this is its `status`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The version of the stored format, or zero if nothing has been stored yet.
    format: u64,
    phase: Phase,
    pub observed_generation: i64,
    conditions: Vec<Condition>,
    changes: Vec<String>,
    pub operation: Option<Operation>,
    pub identity: Option<Identity>,
    /// A digest of the spec and its addons at `observed_generation`.
    pub digest: String,
    is_new: bool,
}

impl ClusterStatus {
    /// Parses a stored status, or returns a blank one for null. `name` says in errors where it is stored.
    pub fn read(stored: &Value, name: &str) -> Result<Self> {
        crate::refuse_newer(name, &stored["format"], FORMAT)?;
        Option::deserialize(stored)
            .map(Option::unwrap_or_default)
            .map_err(|error| Error::failed(format!("{name} is damaged: {error}")))
    }

    /// Returns true if no status has been stored yet.
    pub fn is_blank(&self) -> bool {
        self.format == 0
    }

    /// Returns true if the cluster has never been `Ready` or `Degraded`.
    pub fn is_new(&self) -> bool {
        self.is_new || self.is_blank()
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    pub fn changes(&self) -> &[String] {
        &self.changes
    }

    /// Returns the message that all the conditions share: the error, or else the operation in flight.
    pub fn message(&self) -> &str {
        self.conditions.first().map_or("", |condition| &condition.message)
    }

    /// Derives the phase from `facts`, and sets the conditions and the list of changes to match.
    pub fn update(&mut self, facts: &Facts, now: Timestamp) {
        let phase = derive(facts);
        let error = facts.error();
        let message = error.map(summarise).or(facts.operation.clone()).unwrap_or_default();
        let conditions = [
            ("Ready", phase == Phase::Ready),
            ("Reconciling", matches!(phase, Phase::Creating | Phase::Updating | Phase::Deleting)),
            ("Stalled", phase == Phase::Failed || error.is_some_and(|error| error.class != Class::NotReady)),
        ];
        let condition = |(name, holds): (&str, bool)| {
            let status = if holds { "True" } else { "False" };
            let earlier =
                self.conditions.iter().find(|earlier| earlier.r#type == name && earlier.status == status);
            Condition {
                r#type: name.into(),
                status: status.into(),
                reason: phase,
                message: message.chars().take(MAX_MESSAGE_LENGTH).collect(),
                observed_generation: self.observed_generation,
                last_transition_time: earlier
                    .map_or_else(|| format!("{now:.0}"), |earlier| earlier.last_transition_time.clone()),
            }
        };
        self.conditions = conditions.map(condition).into();
        self.changes = facts.changes.iter().map(ClusterChange::to_string).collect();
        self.format = FORMAT;
        self.phase = phase;
        self.is_new = facts.is_new && !matches!(phase, Phase::Ready | Phase::Degraded);
    }
}

/// Puts an error on one line, with its first problem and that problem's root cause. Container logs are left
/// out, since more people may read a status than a log.
fn summarise(error: &Error) -> String {
    let mut parts = vec![error.to_string()];
    parts.extend(error.details.iter().take(3).cloned());
    if let Some(problem) = error.problems.first() {
        parts.push(format!("{}: {}", problem.object, problem.reason));
        if let Some(cause) = problem.causes.last() {
            parts.push(format!("{}: {}", cause.object.short(), cause.reason));
        }
    }
    if let Some(hint) = &error.hint {
        parts.push(hint.clone());
    }
    parts.join("; ")
}
