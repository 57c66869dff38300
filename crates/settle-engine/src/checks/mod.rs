//! Asks applications whether they work, with real requests through the API server.
//!
//! An answer counts only if its request was sent after everything else had become ready. An earlier one may have come from
//! the release that the run is replacing.

mod schedule;
mod task;

pub(crate) use self::{
    schedule::Checks,
    task::{CheckResult, CheckTask},
};
