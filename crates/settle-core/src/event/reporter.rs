//! The sending end of the stream of events.

use std::sync::{
    Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use super::{
    history::{RevisionReport, SetReport},
    redaction::Redaction,
    types::{Action, ChainLink, Event, PlanEdge, PlanStep, StepState, Summary},
};
use crate::{
    Cause, Error, ObjectId,
    mask::Mask,
    phase::{ClusterStatus, Phase},
    release_mark::ReleaseId,
    verdict::State,
};

/// Sends events to a sink. It counts the actions that it reports, so the summary always agrees with the events.
///
/// Most methods send the [`Event`] of the same name. Clones share the sink and the counts.
#[derive(Clone)]
pub struct Reporter {
    sink: Arc<dyn Fn(&Event) + Send + Sync>,
    shared: Arc<Shared>,
    redaction: Arc<RwLock<Redaction>>,
}

#[derive(Default)]
struct Shared {
    /// How often each [`Action`] has been reported, indexed by the action.
    counts: [AtomicUsize; 5],
    has_simulated_nodes: AtomicBool,
    is_finished: AtomicBool,
}

impl Reporter {
    pub fn new(sink: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { sink: Arc::new(sink), shared: Arc::default(), redaction: Arc::default() }
    }

    /// Returns a clone that also shows each of its own events to `observer`.
    pub fn observed_by(&self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        let sink = self.sink.clone();
        let both = move |event: &Event| {
            observer(event);
            sink(event);
        };
        Self { sink: Arc::new(both), ..self.clone() }
    }

    /// Returns a reporter that drops every event.
    pub fn silent() -> Self {
        Self::new(|_| {})
    }

    /// Returns a reporter that drops every event, and that keeps this one from showing whatever it is told to hide.
    pub fn muted(&self) -> Self {
        Self { redaction: self.redaction.clone(), ..Self::silent() }
    }

    /// Has errors and warnings show `${NAME}` in place of this value from now on.
    pub fn hide_variable(&self, name: &str, value: &str) {
        self.redaction_mut().add_variable(name, value);
    }

    /// Keeps these values, which SOPS has decrypted, out of every later event.
    pub fn hide_decrypted<'a>(&self, values: impl IntoIterator<Item = &'a String>) {
        for value in values {
            self.redaction_mut().add_decrypted(value);
        }
    }

    /// Returns a mask for those values, for text that is no event.
    pub fn decrypted_mask(&self) -> Mask {
        self.redaction().decrypted.clone()
    }

    /// Returns the error as it may be shown or stored.
    pub fn redact(&self, error: Error) -> Error {
        self.redaction().error(error)
    }

    fn redaction(&self) -> RwLockReadGuard<'_, Redaction> {
        self.redaction.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn redaction_mut(&self) -> RwLockWriteGuard<'_, Redaction> {
        self.redaction.write().unwrap_or_else(PoisonError::into_inner)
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

    pub fn object(&self, object: &ObjectId, action: Action, reason: &str) {
        self.tally(action);
        self.emit(Event::Object { object: object.clone(), action, reason: reason.into() });
    }

    /// Counts an action in the summary without reporting it, for a plan, which takes no action.
    pub fn tally(&self, action: Action) {
        self.shared.counts[action as usize].fetch_add(1, Relaxed);
    }

    /// Reports a verdict. If it `rests_on_nodes` and those are simulated, the event says so.
    pub fn verdict(&self, object: &ObjectId, verdict: State, reason: &str, rests_on_nodes: bool) {
        let simulated = rests_on_nodes && self.has_simulated_nodes();
        self.emit(Event::Verdict { object: object.clone(), verdict, reason: reason.into(), simulated });
    }

    pub fn diagnosis(&self, object: &ObjectId, causes: &[Cause]) {
        self.emit(Event::Diagnosis { object: object.clone(), causes: causes.into() });
    }

    pub fn deselected(&self, object: &ObjectId) {
        self.emit(Event::Deselected { object: object.clone() });
    }

    pub fn cluster(&self, verdict: State, reason: &str) {
        self.emit(Event::Cluster { verdict, reason: reason.into(), simulated: self.has_simulated_nodes() });
    }

    pub fn phase(&self, status: &ClusterStatus, operation: Option<String>) {
        self.emit(Event::Phase {
            phase: status.phase(),
            observed_generation: status.observed_generation,
            conditions: status.conditions().into(),
            changes: status.changes().into(),
            operation,
        });
    }

    pub fn step(&self, host: &str, step: &str, state: StepState, reason: impl Into<String>) {
        self.emit(Event::Step { host: host.into(), step: step.into(), state, reason: reason.into() });
    }

    pub fn api(&self, available: bool, reason: &str) {
        self.emit(Event::Api { available, reason: reason.into() });
    }

    pub fn notes(&self, release: &ReleaseId, text: String) {
        self.emit(Event::Notes { release: release.name.clone(), namespace: release.namespace.clone(), text });
    }

    pub fn log(&self, pod: &ObjectId, container: &str, text: String) {
        self.emit(Event::Log { object: pod.clone(), container: container.into(), text });
    }

    pub fn chain(&self, links: Vec<ChainLink>) {
        self.emit(Event::Chain { links });
    }

    pub fn recorded(&self, revision: u64) {
        self.emit(Event::Recorded { revision });
    }

    pub fn rollback(&self, to: u64) {
        self.emit(Event::Rollback { to });
    }

    pub fn revision(&self, revision: RevisionReport) {
        self.emit(Event::Revision(revision.into()));
    }

    pub fn set(&self, set: SetReport) {
        self.emit(Event::Set(set.into()));
    }

    /// Reports a planned change to the cluster itself, which the summary counts as an update.
    pub fn operation(&self, change: String) {
        self.tally(Action::Updated);
        self.emit(Event::Operation { change });
    }

    pub fn plan(&self, steps: Vec<PlanStep>, edges: Vec<PlanEdge>) {
        self.emit(Event::Plan { steps, edges });
    }

    pub fn change(&self, object: &ObjectId, action: &'static str, reason: &str, diff: &str) {
        self.emit(Event::Change { object: object.clone(), action, reason: reason.into(), diff: diff.into() });
    }

    pub fn journal(&self, step: &str, standing: String) {
        self.emit(Event::Journal { step: step.into(), standing });
    }

    /// Sends on a note or a warning that another reporter has held back.
    pub fn forward(&self, event: Event) {
        self.emit(event);
    }

    /// Tells the user, once, that nodes are simulated. From then on, the summary and the verdicts that rest on nodes
    /// say so too.
    pub fn nodes_are_simulated(&self) {
        if !self.shared.has_simulated_nodes.swap(true, Relaxed) {
            self.note("nodes are simulated: pods are reported running, but no container runs");
        }
    }

    /// Ends the stream with the error, if there is one, and the summary. Whatever is reported later is dropped, and a
    /// second call only returns the outcome.
    pub fn finish(&self, outcome: Result<(), Error>, phase: Option<Phase>) -> Result<Summary, Error> {
        let outcome = outcome.map_err(|error| self.redact(error));
        let total = |action: Action| self.shared.counts[action as usize].load(Relaxed);
        let summary = Summary {
            ok: outcome.is_ok(),
            created: total(Action::Created),
            updated: total(Action::Updated),
            unchanged: total(Action::Unchanged),
            deleted: total(Action::Deleted),
            phase,
            simulated: self.has_simulated_nodes(),
        };
        if !self.shared.is_finished.swap(true, Relaxed) {
            if let Err(error) = &outcome {
                (self.sink)(&Event::Error(error.clone()));
            }
            (self.sink)(&Event::Summary(summary.clone()));
        }
        outcome.map(|()| summary)
    }

    fn has_simulated_nodes(&self) -> bool {
        self.shared.has_simulated_nodes.load(Relaxed)
    }

    fn emit(&self, mut event: Event) {
        if !self.shared.is_finished.load(Relaxed) {
            self.redaction().event(&mut event);
            (self.sink)(&event);
        }
    }
}
