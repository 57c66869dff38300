//! Where everything stands, after the events so far.

use std::collections::BTreeMap;

use settle_core::{
    Error, ObjectId,
    event::{Action, Event, StepState},
    verdict::{State, Verdict},
};

#[derive(Default)]
pub(super) struct Board {
    /// The cluster has no id, and comes first.
    pub(super) verdicts: BTreeMap<Option<ObjectId>, Verdict>,
    /// The latest event of that kind.
    pub(super) phase: Option<Event>,
    pub(super) steps_run: usize,
    pub(super) error: Option<Error>,
}

impl Board {
    pub(super) fn take_in(&mut self, event: &Event) {
        let mut set = |subject, state: &State, reason: &String| {
            drop(self.verdicts.insert(subject, Verdict::new(*state, reason.clone())))
        };
        match event {
            Event::Verdict { object, verdict, reason, .. } => set(Some(object.clone()), verdict, reason),
            Event::Cluster { verdict, reason, .. } => set(None, verdict, reason),
            Event::Deselected { object, .. } | Event::Object { object, action: Action::Deleted, .. } => {
                drop(self.verdicts.remove(&Some(object.clone())))
            }
            Event::Phase { .. } => self.phase = Some(event.clone()),
            Event::Step { state: StepState::Done, .. } => self.steps_run += 1,
            Event::Error(error) => self.error = Some(error.clone()),
            _ => {}
        }
    }

    pub(super) fn count(&self, state: State) -> usize {
        self.verdicts.iter().filter(|(subject, verdict)| subject.is_some() && verdict.state == state).count()
    }
}

pub(super) fn name(subject: Option<&ObjectId>) -> String {
    subject.map_or_else(|| "cluster".into(), ObjectId::to_string)
}
