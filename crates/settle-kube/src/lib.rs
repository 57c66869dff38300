//! Talking to an API server.
//!
//! A [`Client`] sends every request under the one [`retry`] policy, over connections that a heartbeat
//! replaces when they fall silent. [`Discovery`] maps kinds to [`Resource`]s, and the [`cache`] keeps
//! a live view of the objects that a run cares about.

mod access;
mod baseline;
pub mod cache;
mod client;
mod dial;
pub mod digest_key;
mod discovery;
pub mod drain;
mod error;
pub mod evidence;
mod inventory;
mod lease;
mod link;
pub mod pod_proxy;
pub mod proof;
mod resource;
pub mod retry;
pub mod write;

pub use access::Access;
pub use baseline::Baselines;
pub use client::{Client, Written};
pub use discovery::{Discovery, Lookup};
pub use error::ApiError;
pub use inventory::StoredInventory;
pub use lease::Lease;
pub use link::Health;
pub use resource::{Resource, Scope};

/// Makes AWS-LC the process's TLS provider, unless the program has chosen one already.
pub fn install_tls_provider() {
    let _already_chosen = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
