//! Settle's client for the Kubernetes API server.
//!
//! A [`Client`] sends every request under the one [`retry`] policy, over connections that a heartbeat replaces when they
//! fall silent. [`Discovery`] maps kinds to [`Resource`]s, and the [`cache`] keeps a live copy of the objects that a run
//! cares about.

mod autoscalers;
mod backoff;
mod baseline;
pub mod cache;
mod client;
mod dial;
pub mod digest_key;
mod discovery;
pub mod drain;
mod error;
pub mod evidence;
mod health;
mod hints;
mod inventory;
mod kubeconfig;
mod lease;
pub mod log_stream;
mod login;
pub mod openapi;
pub mod pod_proxy;
mod proxy;
pub mod release_records;
mod request;
mod resource;
pub mod retry;
mod revisions;
mod tls;
mod transport;
pub mod webhook_probe;
pub mod write;

pub use autoscalers::Autoscalers;
pub use backoff::Backoff;
pub use baseline::Baselines;
pub use client::{Client, Written};
pub use discovery::{Discovery, Lookup};
pub use error::ApiError;
pub use health::Health;
pub use inventory::StoredInventory;
pub use kubeconfig::{KubeconfigOptions, Overrides};
pub use lease::Lease;
pub use resource::{ListQuery, Resource};
pub use revisions::StoredHistory;
pub use tls::{install_tls_provider, random_token};
