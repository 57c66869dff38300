//! Describes a requirement of real nodes that is not met.

use std::fmt;

use settle_core::Error;

/// Something that real nodes need and that is not there, together with how to get it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Missing {
    what: String,
    pub(super) remedy: String,
}

impl Missing {
    pub(crate) fn new(what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { what: what.into(), remedy: remedy.into() }
    }

    /// Joins several needs with "and", for use in a sentence.
    pub(crate) fn list(all: &[Self]) -> String {
        all.iter().map(Self::to_string).collect::<Vec<_>>().join(" and ")
    }

    /// Returns the error for a cluster that must have real nodes, with one line for each need.
    pub(crate) fn refusal(all: &[Self]) -> Error {
        Error::input("the cluster cannot have real nodes here")
            .details(all.iter().map(|missing| format!("they need {missing}")))
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.what, self.remedy)
    }
}
