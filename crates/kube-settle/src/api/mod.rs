//! The operations of the library and of the command line. Each joins a request, its sources and the engine.
//!
//! The public functions take a callback for events. Their counterparts for use inside this crate take a
//! [`Reporter`](settle_core::event::Reporter).

pub(crate) mod apply;
mod chart;
pub(crate) mod chart_tests;
pub(crate) mod cluster;
pub(crate) mod delete;
pub(crate) mod history;
pub(crate) mod lock;
mod manifests;
pub(crate) mod offline;
pub(crate) mod plan;
pub(crate) mod provision;
pub(crate) mod rollback;
pub(crate) mod sets;
mod subject;
mod targets;
pub(crate) mod wait;

pub use self::{
    apply::apply,
    cluster::converge,
    wait::{status, wait},
};
