//! The one stream that every printer and program reads.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use serde::Serialize;

use crate::{
    Cause, Error, ObjectId,
    phase::{ClusterStatus, Condition, Phase},
    verdict::State,
};

/// Something that happened in a run. Its JSON form is what `-o json` prints.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// Progress outside any one object, such as a process starting.
    #[non_exhaustive]
    Note { message: String },
    /// Something that the user should know, and that does not end the run.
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
        /// Empty for this machine.
        host: String,
        step: String,
        state: StepState,
        reason: String,
    },
    /// The API server went away or came back.
    #[non_exhaustive]
    Api { available: bool, reason: String },
    /// Why the run ends without having settled.
    Error(Error),
    /// Always the last event.
    Summary(Summary),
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
    /// Spared from deletion, for the event's reason.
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

/// The sending end of the stream. It keeps the tally, so the summary always agrees with the events.
#[derive(Clone)]
pub struct Reporter(Arc<Shared>);

struct Shared {
    sink: Box<dyn Fn(&Event) + Send + Sync>,
    /// Indexed by [`Action`].
    tally: [AtomicUsize; 5],
    simulated: AtomicBool,
    finished: AtomicBool,
}

impl Reporter {
    pub fn new(sink: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        let (simulated, finished) = Default::default();
        Self(Arc::new(Shared { sink: Box::new(sink), tally: Default::default(), simulated, finished }))
    }

    pub fn silent() -> Self {
        Self::new(|_| {})
    }

    fn emit(&self, event: Event) {
        if !self.0.finished.load(Relaxed) {
            (self.0.sink)(&event);
        }
    }

    pub fn note(&self, message: impl Into<String>) {
        self.emit(Event::Note { message: message.into() });
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.emit(Event::Warning { message: message.into() });
    }

    pub fn download(&self, name: &str, received: u64, total: u64) {
        self.emit(Event::Download { name: name.into(), received, total });
    }

    pub fn planned(&self, objects: usize) {
        self.emit(Event::Planned { objects });
    }

    /// Counts an action in the summary, for a command that shows its actions in a way of its own.
    pub fn tally(&self, action: Action) {
        self.0.tally[action as usize].fetch_add(1, Relaxed);
    }

    pub fn object(&self, object: &ObjectId, action: Action, reason: &str) {
        self.tally(action);
        self.emit(Event::Object { object: object.clone(), action, reason: reason.into() });
    }

    pub fn verdict(&self, object: &ObjectId, verdict: State, reason: &str, rests_on_nodes: bool) {
        let simulated = rests_on_nodes && self.is_simulated();
        self.emit(Event::Verdict { object: object.clone(), verdict, reason: reason.into(), simulated });
    }

    pub fn diagnosis(&self, object: &ObjectId, causes: &[Cause]) {
        self.emit(Event::Diagnosis { object: object.clone(), causes: causes.into() });
    }

    pub fn deselected(&self, object: &ObjectId) {
        self.emit(Event::Deselected { object: object.clone() });
    }

    pub fn cluster(&self, verdict: State, reason: &str) {
        self.emit(Event::Cluster { verdict, reason: reason.into(), simulated: self.is_simulated() });
    }

    pub fn phase(&self, status: &ClusterStatus, operation: Option<String>) {
        let (conditions, changes) = (status.conditions().into(), status.changes().into());
        self.emit(Event::Phase {
            phase: status.phase(),
            observed_generation: status.observed_generation,
            conditions,
            changes,
            operation,
        });
    }

    pub fn step(&self, host: &str, step: &str, state: StepState, reason: impl Into<String>) {
        self.emit(Event::Step { host: host.into(), step: step.into(), state, reason: reason.into() });
    }

    pub fn api(&self, available: bool, reason: &str) {
        self.emit(Event::Api { available, reason: reason.into() });
    }

    /// From now on, verdicts that rest on nodes say that those are simulated.
    pub fn nodes_are_simulated(&self) {
        if !self.0.simulated.swap(true, Relaxed) {
            self.note("nodes are simulated: pods are reported running, but no container runs");
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.0.simulated.load(Relaxed)
    }

    /// Ends the stream. Whatever is reported later is dropped.
    pub fn finish(&self, outcome: Result<(), Error>, phase: Option<Phase>) -> Result<Summary, Error> {
        let total = |action: Action| self.0.tally[action as usize].load(Relaxed);
        let summary = Summary {
            ok: outcome.is_ok(),
            created: total(Action::Created),
            updated: total(Action::Updated),
            unchanged: total(Action::Unchanged),
            deleted: total(Action::Deleted),
            phase,
            simulated: self.is_simulated(),
        };
        if !self.0.finished.swap(true, Relaxed) {
            if let Err(error) = &outcome {
                (self.0.sink)(&Event::Error(error.clone()));
            }
            (self.0.sink)(&Event::Summary(summary.clone()));
        }
        outcome.map(|()| summary)
    }
}
