//! The events themselves. Their JSON form is a stable interface: fields and variants may be added, and never changed.

use std::time::Duration;

use serde::Serialize;

use super::history::{RevisionReport, SetReport};
use crate::{
    Cause, Error, Location, ObjectId,
    phase::{Condition, Phase},
    verdict::State,
};

/// Something that happened in a run. Its JSON form is what `-o json` prints.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// Progress was made that concerns no one object, such as a process starting.
    #[non_exhaustive]
    Note { message: String },
    /// Something happened that the user should know of, and that does not end the run.
    #[non_exhaustive]
    Warning { message: String },
    /// A program is being fetched. Sizes are in bytes.
    #[non_exhaustive]
    Download { name: String, received: u64, total: u64 },
    /// The order is worked out, and applying begins.
    #[non_exhaustive]
    Planned { objects: usize },
    /// An object was written, or found to need no write.
    #[non_exhaustive]
    Object {
        #[serde(flatten)]
        object: ObjectId,
        action: Action,
        #[serde(skip_serializing_if = "String::is_empty")]
        reason: String,
    },
    /// An object's verdict changed.
    #[non_exhaustive]
    Verdict {
        #[serde(flatten)]
        object: ObjectId,
        verdict: State,
        reason: String,
        #[serde(skip_serializing_if = "is_false")]
        simulated: bool,
    },
    /// What is known of why an object is not ready changed.
    #[non_exhaustive]
    Diagnosis {
        #[serde(flatten)]
        object: ObjectId,
        causes: Vec<Cause>,
    },
    /// An object is no longer among those selected, and its verdict no longer counts.
    #[non_exhaustive]
    Deselected {
        #[serde(flatten)]
        object: ObjectId,
    },
    /// The verdict on the cluster itself changed.
    #[non_exhaustive]
    Cluster {
        verdict: State,
        reason: String,
        #[serde(skip_serializing_if = "is_false")]
        simulated: bool,
    },
    /// The cluster's phase changed, or what is left to do.
    #[non_exhaustive]
    Phase {
        phase: Phase,
        observed_generation: i64,
        conditions: Vec<Condition>,
        changes: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        operation: Option<String>,
    },
    /// A provisioning step started, ended or was passed over.
    #[non_exhaustive]
    Step {
        /// The name of the host, or an empty string for this machine.
        host: String,
        step: String,
        state: StepState,
        reason: String,
    },
    /// The API server went away or came back.
    #[non_exhaustive]
    Api { available: bool, reason: String },
    /// A chart has been installed or upgraded, and has these notes for its user.
    #[non_exhaustive]
    Notes { release: String, namespace: String, text: String },
    /// The run has succeeded, and these objects, each of which waited for the one before, have taken longest.
    #[non_exhaustive]
    Chain { links: Vec<ChainLink> },
    /// The run has been added to its set's history, under this number.
    #[non_exhaustive]
    Recorded { revision: u64 },
    /// A rollback to this revision begins, and the events that follow are about that. The library does not report this.
    #[doc(hidden)]
    #[non_exhaustive]
    Rollback { to: u64 },
    /// `settle history` lists a revision. The library does not report this.
    #[doc(hidden)]
    Revision(Box<RevisionReport>),
    /// `settle list` has found a set. The library does not report this.
    #[doc(hidden)]
    Set(Box<SetReport>),
    /// A container has printed these whole lines. The library does not report this.
    #[doc(hidden)]
    #[non_exhaustive]
    Log {
        #[serde(flatten)]
        object: ObjectId,
        container: String,
        text: String,
    },
    /// `settle plan` has found a change to make to the cluster itself. The library does not report this.
    #[doc(hidden)]
    #[non_exhaustive]
    Operation { change: String },
    /// `settle plan` has worked out the order. The steps are listed in an order in which they could run. The library
    /// does not report this.
    #[doc(hidden)]
    #[non_exhaustive]
    Plan { steps: Vec<PlanStep>, edges: Vec<PlanEdge> },
    /// `settle plan` has found what would happen to an object. The library does not report this.
    #[doc(hidden)]
    #[non_exhaustive]
    Change {
        #[serde(flatten)]
        object: ObjectId,
        action: &'static str,
        reason: String,
        diff: String,
    },
    /// `settle provision --show` has read the state of a step. The library does not report this.
    #[doc(hidden)]
    #[non_exhaustive]
    Journal { step: String, standing: String },
    /// The run has failed, for this reason.
    Error(Error),
    /// The run has ended. This is always the last event.
    Summary(Summary),
}

/// One object in a chain of dependencies.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ChainLink {
    #[serde(flatten)]
    pub object: ObjectId,
    /// How long it has held up the next object, or the end of the run.
    pub seconds: f64,
}

impl ChainLink {
    #[doc(hidden)]
    pub fn new(object: ObjectId, time: Duration) -> Self {
        Self { object, seconds: time.as_millis() as f64 / 1000.0 }
    }
}

/// One step of a plan. Edges refer to it by its `id`.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum PlanStep {
    Object {
        id: usize,
        #[serde(flatten)]
        object: ObjectId,
        #[serde(flatten)]
        location: Location,
        #[serde(skip_serializing_if = "String::is_empty")]
        addon: String,
    },
    /// A step that stands for a group of objects, such as "addon certs is ready".
    Milestone { id: usize, milestone: String },
}

/// Says that the step `after` starts once the step `before` has passed `gate`.
#[derive(Debug, Clone, Serialize)]
pub struct PlanEdge {
    pub before: usize,
    pub after: usize,
    pub gate: String,
    pub reason: String,
}

/// What a run did to an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Action {
    Created,
    Updated,
    Unchanged,
    Deleted,
    /// It has left the input and was not deleted. The event's reason says why.
    Kept,
}

/// How far a provisioning step has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum StepState {
    Waiting,
    Running,
    Done,
    Skipped,
    Failed,
}

/// How a run ended.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    pub ok: bool,
    pub created: usize,
    pub updated: usize,
    pub unchanged: usize,
    pub deleted: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The cluster's nodes are simulated: no container ran.
    #[serde(skip_serializing_if = "is_false")]
    pub simulated: bool,
}

fn is_false(flag: &bool) -> bool {
    !flag
}
