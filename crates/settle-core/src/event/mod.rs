//! The one stream of events that every printer and every program reads.

mod reporter;
mod types;

pub use self::{
    reporter::Reporter,
    types::{Action, Event, PlanEdge, PlanStep, StepState, Summary},
};
