//! Keeps a warning from being repeated each time that an object is looked at.

use std::collections::HashSet;

use settle_core::{ObjectId, event::Reporter};

/// Reports each distinct warning once.
pub(super) struct Warnings {
    reporter: Reporter,
    given: HashSet<String>,
}

impl Warnings {
    pub(super) fn new(reporter: &Reporter) -> Self {
        Self { reporter: reporter.clone(), given: HashSet::new() }
    }

    pub(super) fn warn_once(&mut self, message: String) {
        if self.given.insert(message.clone()) {
            self.reporter.warn(message);
        }
    }

    /// Reports a warning that many objects may get, with the first object that got it.
    pub(super) fn warn_once_with_example(&mut self, example: &ObjectId, message: &str) {
        if self.given.insert(message.to_owned()) {
            self.reporter.warn(format!("{example}: {message}"));
        }
    }
}
