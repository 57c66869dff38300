//! One run as a state machine: it takes [`Input`]s, asks for [`Request`]s, and says when it is over.
//!
//! It does no I/O and reads no clock. The event loop drives it against a real cluster, and the tests in `simulation`
//! drive the very same code against a simulated one.

mod failure;
mod machine;
mod messages;
#[cfg(test)]
mod simulation;

pub(crate) use self::{
    failure::{ApiTrouble, describe_failure},
    machine::{Run, RunSetup, StopReason},
    messages::{Input, Request},
};
