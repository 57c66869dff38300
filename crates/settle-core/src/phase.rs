//! Where a cluster stands, in one word, and the status that is stored around it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Class, Error, Result,
    lifecycle::{ChangeKind, ClusterChange},
};

const FORMAT: u64 = 1;
/// A condition's message may not be longer in a Cluster resource.
const MAX_MESSAGE: usize = 2000;

/// Where a cluster stands with respect to its spec.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// Nothing has been started.
    #[default]
    Pending,
    Creating,
    /// A change is under way, or has yet to be made.
    Updating,
    Ready,
    /// No change is left, and something is not ready.
    Degraded,
    Failed,
    Deleting,
}

/// All that a phase depends on.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub is_deleting: bool,
    pub exists: bool,
    /// It has not had a verdict yet.
    pub is_new: bool,
    /// The spec's generation is one that no run has worked on.
    pub is_untried: bool,
    pub changes: Vec<ClusterChange>,
    /// What is in flight, ours or someone else's.
    pub operation: Option<String>,
    /// `changes` come from an observation made after the last operation had ended, and after the verdict.
    pub is_fresh: bool,
    pub verdict: Option<Result<()>>,
}

/// The only source of a phase.
pub fn derive(facts: &Facts) -> Phase {
    let Facts { changes, operation, .. } = facts;
    let is_outstanding = operation.is_some() || !changes.is_empty();
    let needs =
        |verb: ChangeKind| operation.is_none() && changes.first().is_some_and(|change| change.kind == verb);
    match facts.verdict.as_ref().map(|verdict| verdict.as_ref().map_err(|error| error.class)) {
        _ if facts.is_deleting => Phase::Deleting,
        Some(Ok(())) if facts.is_fresh && !is_outstanding => Phase::Ready,
        Some(Err(Class::Failed)) => Phase::Failed,
        _ if !facts.exists && operation.is_none() => Phase::Pending,
        Some(Err(Class::Input)) => Phase::Failed,
        Some(_) if needs(ChangeKind::Repair) => Phase::Failed,
        Some(_) if needs(ChangeKind::Start) => Phase::Degraded,
        Some(Err(Class::NotReady)) if !is_outstanding && !facts.is_untried => Phase::Degraded,
        _ if facts.is_new => Phase::Creating,
        _ => Phase::Updating,
    }
}

/// One of `Ready`, `Reconciling` and `Stalled`, as Kubernetes writes conditions.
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub change: String,
    /// What its provider can poll it by. It is kept out of events and logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
}

/// Which cluster a file has settled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub provider: String,
    pub id: String,
    /// For messages.
    pub place: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Zero if nothing has been stored.
    format: u64,
    phase: Phase,
    pub observed_generation: i64,
    conditions: Vec<Condition>,
    changes: Vec<String>,
    pub operation: Option<Operation>,
    pub identity: Option<Identity>,
    /// Of the spec and its addons at that generation.
    pub digest: String,
    is_new: bool,
}

impl ClusterStatus {
    /// `name` says where it is stored.
    pub fn read(stored: &Value, name: &str) -> Result<Self> {
        crate::refuse_newer(name, &stored["format"], FORMAT)?;
        Option::deserialize(stored)
            .map(Option::unwrap_or_default)
            .map_err(|error| Error::failed(format!("{name} is damaged: {error}")))
    }

    pub fn is_blank(&self) -> bool {
        self.format == 0
    }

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

    pub fn message(&self) -> &str {
        self.conditions.first().map_or("", |condition| &condition.message)
    }

    /// Sets the phase and all that follows from it.
    pub fn update(&mut self, facts: &Facts, now: Timestamp) {
        let phase = derive(facts);
        let error = facts.verdict.as_ref().and_then(|verdict| verdict.as_ref().err());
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
                message: message.chars().take(MAX_MESSAGE).collect(),
                observed_generation: self.observed_generation,
                last_transition_time: earlier
                    .map_or_else(|| format!("{now:.0}"), |earlier| earlier.last_transition_time.clone()),
            }
        };
        self.conditions = conditions.map(condition).into();
        self.changes = facts.changes.iter().map(ClusterChange::to_string).collect();
        (self.format, self.phase, self.is_new) =
            (FORMAT, phase, facts.is_new && !matches!(phase, Phase::Ready | Phase::Degraded));
    }
}

/// An error on one line, with its first cause. Logs are left out, since more people may read a status.
fn summarise(error: &Error) -> String {
    let problem = error.problems.first();
    let causes = problem
        .and_then(|problem| problem.causes.last())
        .map(|cause| format!("{}: {}", cause.object.short(), cause.reason));
    let parts = [error.to_string()].into_iter().chain(error.details.iter().take(3).cloned());
    let parts = parts
        .chain(problem.map(|problem| format!("{}: {}", problem.object, problem.reason)))
        .chain(causes)
        .chain(error.hint.clone());
    parts.collect::<Vec<_>>().join("; ")
}
