//! Takes each object of a plan from "not started" to "ready", starting it the moment that nothing holds it back.
//!
//! [`state`] is the state machine of one object, and is the place to start reading. [`compare`], [`webhook_check`],
//! [`writes`] and [`observe`] look at the cluster and produce its events. The [`Applier`] feeds those events in and
//! carries out the effects.

mod applier;
mod compare;
mod config;
mod errands;
mod objects;
mod observe;
mod progress;
mod state;
mod tick_queue;
mod timeline;
mod warnings;
mod watch_queries;
mod webhook_check;
mod writes;

pub(crate) use self::{
    applier::Applier,
    errands::Errand,
    objects::ApplierOptions,
    progress::AddonProgress,
    watch_queries::WatchQueries,
    writes::{WriteRequest, WriteResult},
};
