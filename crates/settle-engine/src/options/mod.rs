//! What a caller passes to the engine.

mod confirmation;
mod context;
mod deadline;
mod interrupt;
mod policy;
mod run;
mod target;

pub use self::{
    confirmation::Confirmation,
    deadline::{DEFAULT_TIMEOUT, Deadline},
    interrupt::Interrupt,
    policy::{ReadinessPolicy, Waiver},
    run::{
        AbortCheck, ApplyOptions, ClusterRequirements, LogScope, Origin, RollbackOptions, RunError,
        RunOptions,
    },
    target::{KindRef, NameOrSelector, Target},
};
pub(crate) use self::{context::RunContext, run::RunMode};
