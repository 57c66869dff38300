//! Deletes members of a set, as far as the filters in [`settle_core::prune`] allow.
//!
//! It first decides about every member, and only then deletes, in an order in which nothing outlives what serves it.

mod credentials;
mod decide;
mod delete;
mod hooks;
mod pruner;

pub(crate) use self::{
    decide::{PruneDecision, decide_all, refuse_leftovers},
    pruner::Pruner,
};
