//! Decides which members of a set may be deleted, and in what order.
//!
//! [`decide`] is the one guard on every deletion. It looks at the member itself, at what would go with it, and at what
//! still needs it. For the last two it is given the member's [`Neighbour`]s, which are the live objects around it.

mod cascade;
mod contents;
mod guard;
mod markers;
mod neighbour;
mod options;
mod order;
mod references;
mod rights;

pub use self::{
    guard::{Keep, PruneDecision, Ruling, decide, loss_from_recreating, objection},
    markers::DISPOSABLE,
    neighbour::{Neighbour, needs_whole_objects},
    options::{InventoryAction, PruneOptions, Wanted},
    order::rank,
    rights::User,
};

#[cfg(test)]
mod tests;
