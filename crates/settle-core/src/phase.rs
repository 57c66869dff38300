//! Where a cluster stands, in one word.

use serde::Serialize;

use crate::Class;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum Phase {
    /// Nothing has been started.
    Pending,
    /// The provider has not delivered the cluster yet.
    Creating,
    Ready,
    /// The cluster is there, and something in it is not ready.
    Degraded,
    Failed,
}

/// The only source of a phase. `delivered` says that the provider has no change left to make.
pub fn derive(delivered: bool, error: Option<Class>) -> Phase {
    match (delivered, error) {
        (_, Some(Class::Input)) => Phase::Pending,
        (_, Some(Class::Failed)) => Phase::Failed,
        (false, _) => Phase::Creating,
        (true, Some(Class::NotReady)) => Phase::Degraded,
        (true, None) => Phase::Ready,
    }
}
