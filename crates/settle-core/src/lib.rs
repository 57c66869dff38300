//! Settle's pure logic. This crate does no I/O, reads no clock and has no async code.
//!
//! [`manifest`] decodes text into [`Object`]s, and a [`plan::Plan`] puts them in order. [`change`] decides
//! whether a live object needs a write, [`verdict`] says whether it is ready, and [`diagnosis`] finds out why
//! not. All that happens in a run is reported as [`event::Event`]s.

pub mod admission;
mod bundle;
pub mod change;
pub mod chart;
pub mod cluster_file;
pub mod config_digest;
pub mod crd_schema;
pub mod credentials;
pub mod desired;
pub mod diagnosis;
pub mod endpoints;
mod error;
pub mod event;
pub mod expectation;
mod field_set;
pub mod handover;
mod hook;
pub mod http_check;
mod id;
pub mod inventory;
mod json;
mod keep;
pub mod kinds;
pub mod lifecycle;
pub mod lock;
pub mod manifest;
pub mod mask;
pub mod nodes;
mod object;
mod owner_label;
pub mod ownership;
pub mod phase;
pub mod plan;
pub mod pod_spec;
pub mod pod_summary;
mod pointer;
pub mod prune;
mod quantity;
pub mod rehearsal;
mod release_mark;
pub mod restarts;
pub mod revision;
pub mod rewritten;
pub mod role;
pub mod routes;
pub mod saved_plan;
pub mod selector;
mod selector_keys;
mod set;
pub mod simulated_nodes;
pub mod sops;
mod stored;
pub mod stuck_rollout;
pub mod text;
pub mod timestamps;
pub mod verdict;
pub mod yaml;

pub use bundle::Bundle;
pub use error::{Cause, Class, Error, Location, Problem, Result};
pub use id::{GroupKind, ObjectId};
pub use json::Json;
pub use object::Object;
pub use stored::refuse_newer;
