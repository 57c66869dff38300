//! Collects the signs for and against an object's readiness, and weighs them into a verdict.

use crate::verdict::state::Verdict;

/// The first finding of each strength. The fields are in order of precedence.
#[derive(Default)]
pub(super) struct Evidence {
    /// A clear sign that it is not ready, such as a `Ready` condition that is false.
    strongly_against: Option<String>,
    /// A summary condition such as `Ready` is true.
    strongly_for: Option<String>,
    /// A detail that looks bad. It ranks below a true summary condition, whose controller has already taken it into
    /// account.
    weakly_against: Option<String>,
    /// A detail that looks good, such as a phase of `Running`.
    weakly_for: Option<String>,
}

impl Evidence {
    pub(super) fn strongly_against(&mut self, finding: impl Into<String>) {
        self.strongly_against.get_or_insert(finding.into());
    }

    pub(super) fn strongly_for(&mut self, finding: String) {
        self.strongly_for.get_or_insert(finding);
    }

    pub(super) fn weakly_against(&mut self, finding: String) {
        self.weakly_against.get_or_insert(finding);
    }

    pub(super) fn weakly_for(&mut self, finding: String) {
        self.weakly_for.get_or_insert(finding);
    }

    /// Returns the verdict that the strongest finding supports, or `None` if nothing was found.
    pub(super) fn weigh(self) -> Option<Verdict> {
        (self.strongly_against.map(Verdict::pending))
            .or(self.strongly_for.map(Verdict::ready))
            .or(self.weakly_against.map(Verdict::pending))
            .or(self.weakly_for.map(Verdict::ready))
    }
}
