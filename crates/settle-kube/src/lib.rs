//! Talking to an API server.
//!
//! A [`Client`] sends every request under the one [`retry`] policy, over connections that a heartbeat
//! replaces when they fall silent. [`Discovery`] maps kinds to [`Resource`]s, and the [`cache`] keeps
//! a live view of the objects that a run cares about.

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
mod kubeconfig;
mod lease;
pub mod pod_proxy;
mod resource;
pub mod retry;
mod transport;
pub mod webhook_probe;
pub mod write;

pub use baseline::Baselines;
pub use client::{Client, Written};
pub use discovery::{Discovery, Lookup};
pub use error::ApiError;
pub use inventory::StoredInventory;
pub use kubeconfig::KubeconfigOptions;
pub use lease::Lease;
pub use resource::{ListQuery, Resource};
pub use transport::Health;

/// Makes AWS-LC the process's TLS provider, unless the program has chosen one already.
pub fn install_tls_provider() {
    let _already_chosen = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
