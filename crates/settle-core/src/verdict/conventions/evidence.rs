//! Collects the signs for and against an object's readiness, and weighs them into a verdict.

use crate::verdict::state::{State, Verdict};

/// What a finding shows. The variants are in order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sign {
    /// A clear sign that it is not ready, such as a `Ready` condition that is false.
    StronglyAgainst,
    /// A summary condition such as `Ready` is true.
    StronglyFor,
    /// A detail that looks bad. It ranks below a true summary condition, whose controller has already taken it into
    /// account.
    WeaklyAgainst,
    /// The object's phase is a word whose meaning is not known. Good details cannot make up for that.
    Unclear,
    /// A detail that looks good, such as a phase of `Running`.
    WeaklyFor,
    /// A detail that a working object may well have, such as an old error. It counts only if nothing looks good.
    FaintlyAgainst,
}

/// The first finding of the highest precedence so far.
#[derive(Default)]
pub(super) struct Evidence(Option<(Sign, String)>);

impl Evidence {
    pub(super) fn add(&mut self, sign: Sign, finding: impl Into<String>) {
        if self.0.as_ref().is_none_or(|(best, _)| sign < *best) {
            self.0 = Some((sign, finding.into()));
        }
    }

    /// Returns the verdict that the strongest finding supports, or `None` if nothing was found.
    pub(super) fn weigh(self) -> Option<Verdict> {
        let (sign, finding) = self.0?;
        let state = match sign {
            Sign::StronglyFor | Sign::WeaklyFor => State::Ready,
            Sign::Unclear => State::Unverified,
            Sign::StronglyAgainst | Sign::WeaklyAgainst | Sign::FaintlyAgainst => State::Pending,
        };
        Some(Verdict::new(state, finding))
    }
}
