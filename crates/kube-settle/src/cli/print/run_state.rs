//! What the printer remembers of a run's events, for the summary, the status and the JUnit report.

use std::collections::BTreeMap;

use settle_core::{
    Error, ObjectId,
    event::{Action, Event, StepState},
    verdict::{State, Verdict},
};

/// What a verdict is about. `None` stands for the cluster as a whole, which therefore sorts before every object.
pub(super) type Subject = Option<ObjectId>;

#[derive(Default)]
pub(super) struct RunState {
    /// The latest verdict on each subject that still exists.
    pub(super) verdicts: BTreeMap<Subject, Verdict>,
    pub(super) last_phase_event: Option<Event>,
    /// How many provisioning steps have run to their end.
    pub(super) steps_run: usize,
    pub(super) error: Option<Error>,
    /// The run has failed and is being rolled back. The verdicts stay as they were then, since they are its result.
    pub(super) is_rolling_back: bool,
}

impl RunState {
    pub(super) fn record(&mut self, event: &Event) {
        match event {
            Event::Error(error) => self.error = Some(error.clone()),
            Event::Rollback { .. } => self.is_rolling_back = !self.verdicts.is_empty(),
            _ if self.is_rolling_back => {}
            Event::Verdict { object, verdict, reason, .. } => {
                self.verdicts.insert(Some(object.clone()), Verdict::new(*verdict, reason.clone()));
            }
            Event::Cluster { verdict, reason, .. } => {
                self.verdicts.insert(None, Verdict::new(*verdict, reason.clone()));
            }
            Event::Deselected { object, .. } | Event::Object { object, action: Action::Deleted, .. } => {
                self.verdicts.remove(&Some(object.clone()));
            }
            Event::Phase { .. } => self.last_phase_event = Some(event.clone()),
            Event::Step { state: StepState::Done, .. } => self.steps_run += 1,
            _ => {}
        }
    }

    /// Returns how many objects are in this state.
    pub(super) fn objects_in(&self, state: State) -> usize {
        self.verdicts.iter().filter(|(subject, verdict)| subject.is_some() && verdict.state == state).count()
    }
}

pub(super) fn subject_name(subject: Option<&ObjectId>) -> String {
    subject.map_or_else(|| "cluster".into(), ObjectId::to_string)
}
