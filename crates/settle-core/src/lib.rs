//! What Settle knows without asking anyone. No I/O, no clock, no async.
//!
//! Text becomes [`Object`]s ([`manifest`]), objects become a [`plan::Plan`], live objects get a
//! [`verdict::Verdict`], and all that happens is told as [`event::Event`]s.

pub mod admission;
mod bundle;
pub mod change;
pub mod chart;
pub mod cluster_file;
pub mod config_digest;
pub mod credentials;
pub mod desired;
pub mod diagnosis;
mod error;
pub mod event;
pub mod expectation;
mod id;
pub mod inventory;
mod json;
pub mod kinds;
pub mod lifecycle;
pub mod manifest;
pub mod mask;
mod object;
pub mod ownership;
pub mod phase;
pub mod plan;
pub mod pod_spec;
pub mod prune;
pub mod restarts;
pub mod routes;
pub mod selector;
pub mod simulated_nodes;
mod stored;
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
