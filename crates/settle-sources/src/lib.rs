//! Reads the objects that Settle applies, wherever they come from.
//!
//! Each kind of source has a module: `file`, `url`, `kustomize` and `helm`. `git` and `oci` fetch a folder for those to
//! read, and `sops` decrypts what they have read. A [`Loader`] picks the right source for a path, and [`Addons`] reads and
//! renders all that a cluster file lists.

mod addons;
mod archive;
pub mod discovery;
mod file;
mod git;
mod helm;
mod kustomize;
mod loader;
mod manifest_file;
mod oci;
mod patterns;
mod pins;
mod program;
mod registry;
mod remotes;
mod scratch;
mod sops;
mod store;
mod tenant;
mod url;

pub use self::{
    addons::{Addons, fetch_all},
    file::{read_bounded, read_file},
    helm::{ChartSpec, Purpose, RenderContext, StandaloneChart},
    loader::{Loader, Shared},
    manifest_file::{Decoded, ManifestFile, cluster_file, decode, decode_with},
    pins::{Pins, Unpinned},
    remotes::Remotes,
    sops::Sops,
    store::Store,
    tenant::{Login, Tenant},
};
