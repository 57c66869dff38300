//! The one stream of events that every printer and every program reads.

mod history;
mod redaction;
mod reporter;
mod types;

pub use self::{
    history::{RevisionReport, SetReport},
    reporter::Reporter,
    types::{Action, ChainLink, Event, PlanEdge, PlanStep, StepState, Summary},
};
