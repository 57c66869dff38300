//! Reads the objects that Settle applies, wherever they come from.
//!
//! Each kind of source has a module: `file`, `url`, `kustomize` and `helm`. A [`Loader`] picks the right one
//! for a path, and [`Addons`] reads and renders all that a cluster file lists.

mod addons;
mod cache;
pub mod discovery;
mod file;
mod helm;
mod kustomize;
mod loader;
mod manifest_file;
mod patterns;
mod program;
mod scratch;
mod sops;
mod url;

pub use self::{
    addons::Addons,
    file::{read_bounded, read_file},
    helm::{ChartSpec, Purpose, RenderContext, StandaloneChart},
    loader::Loader,
    manifest_file::{Decoded, ManifestFile, cluster_file, decode, decode_with},
    sops::Sops,
};
