//! Puts members of a set before the guard in [`settle_core::prune`], and carries out its decisions.
//!
//! Deletions happen in stages, in an order in which nothing outlives what serves it. A stage may take long, so each begins
//! with a fresh read and a fresh decision, and each request names the version of the object that was decided about.

mod decider;
mod execute;
mod gone;
mod survey;

pub(crate) use self::{
    decider::{Candidate, Decider},
    execute::{delete_in_stages, remove_now},
};
