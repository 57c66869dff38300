//! The container images of a cluster with real nodes.
//!
//! Nodes pull every image from the gateway's [`registry`]. That serves the images which were loaded into the
//! cluster's [`ImageStore`], and fetches all others from their own registries into a cache that the user's
//! clusters share.

mod archive;
mod blobs;
mod builtin;
mod manifest;
mod name;
mod pause;
pub(super) mod registry;
mod store;
mod upstream;

pub(crate) use self::builtin::package as builtin_package;
pub(super) use self::{
    builtin::PAUSE_IMAGE,
    store::{ImageStore, Staged, fingerprint},
};
