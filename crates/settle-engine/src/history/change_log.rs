//! Notes what a run changes, from the events that it reports.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use settle_core::{
    event::{Action, Event, Reporter},
    kinds,
    revision::Changes,
};

#[derive(Default)]
pub(crate) struct ChangeLog(Arc<Mutex<Changes>>);

impl ChangeLog {
    /// Returns a clone of `reporter` whose events are noted here.
    pub(crate) fn observe(&self, reporter: &Reporter) -> Reporter {
        let changes = self.0.clone();
        reporter.observed_by(move |event| {
            let Event::Object { object, action, .. } = event else { return };
            let mut changes = changes.lock();
            changes.add(object, *action);
            if object.kind.pair() == kinds::JOB && matches!(action, Action::Created | Action::Updated) {
                changes.add_job(object);
            }
        })
    }

    pub(crate) fn take(&self) -> Changes {
        mem::take(&mut self.0.lock())
    }
}
