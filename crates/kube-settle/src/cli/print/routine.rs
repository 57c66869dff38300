//! Keeps a rerun quiet, by picking out the events that only say that an object is as it was.

use std::collections::HashSet;

use settle_core::{
    ObjectId,
    event::{Action, Event},
    verdict::State,
};

/// How many routine events are shown of those that may still be of interest: that an object is unverified, or that something
/// outside the input is ready, such as a check.
const MAX_REMARKS: usize = 3;

#[derive(Default)]
pub(super) struct Routine {
    /// The objects that the run has written, or has had to wait for.
    eventful: HashSet<ObjectId>,
    /// The objects of the input that have needed no write.
    unchanged: HashSet<ObjectId>,
    remarks: usize,
}

/// What the text output makes of an event.
#[derive(PartialEq)]
pub(super) enum Treatment {
    Show,
    Hide,
    /// It is the first remark that is hidden, so a line should say that there are more.
    SayThatMoreAreHidden,
}

impl Routine {
    pub(super) fn classify(&mut self, event: &Event) -> Treatment {
        if let Event::Object { object, action: Action::Unchanged, .. } = event {
            self.unchanged.insert(object.clone());
        }
        match event {
            Event::Object { object, action: Action::Created | Action::Updated, .. }
            | Event::Verdict { object, verdict: State::Pending | State::Failed, .. } => {
                self.eventful.insert(object.clone());
                Treatment::Show
            }
            Event::Verdict { object, .. } if self.eventful.contains(object) => Treatment::Show,
            Event::Verdict { object, verdict: State::Ready, reason, .. }
                if reason.is_empty() || self.unchanged.contains(object) =>
            {
                Treatment::Hide
            }
            Event::Object { action: Action::Unchanged, reason, .. } if reason.is_empty() => Treatment::Hide,
            Event::Verdict { .. } | Event::Object { action: Action::Unchanged, .. } => {
                self.remarks += 1;
                match self.remarks.checked_sub(MAX_REMARKS + 1) {
                    None => Treatment::Show,
                    Some(0) => Treatment::SayThatMoreAreHidden,
                    Some(_) => Treatment::Hide,
                }
            }
            _ => Treatment::Show,
        }
    }
}
