//! Creates, changes and deletes clusters, and stores their status between runs.
//!
//! There are four providers: `local`, `existing`, `hosts` and `aks`. A [`Provider`] only observes its
//! cluster, lists the changes that it needs, starts one and polls it. The [`Reconciler`] decides when to do
//! each of these, and keeps the cluster's status in a [`StatusStore`].

pub mod aks;
mod cluster_dir;
mod existing;
mod hosts;
mod labels_and_taints;
#[cfg(target_os = "linux")]
pub mod local;
mod node_objects;
mod provider;
mod reconciler;
mod status_store;

use std::path::Path;

use settle_core::{
    Result,
    cluster_file::{ClusterFile, ProviderSpec},
    event::Reporter,
};
use settle_io::tools::Package;

pub use crate::{
    cluster_dir::ClusterDir,
    provider::{Observation, Progress, Provider, ProviderContext, Started},
    reconciler::{Approval, Reconciler},
    status_store::StatusStore,
};

/// Returns the provider that `file` names. Relative paths in the file start at `folder`.
pub fn open(
    file: &ClusterFile,
    folder: &Path,
    context: &ProviderContext,
    reporter: &Reporter,
) -> Result<Box<dyn Provider>> {
    let dir = ClusterDir::new(&context.home, &file.name);
    Ok(match &file.spec.provider {
        #[cfg(not(target_os = "linux"))]
        ProviderSpec::Local(_) => return Err(local_needs_linux().at(&file.locate("/spec/provider"))),
        #[cfg(target_os = "linux")]
        ProviderSpec::Local(spec) => Box::new(local::Local::new(file, spec, folder, dir, context, reporter)?),
        ProviderSpec::Existing(spec) => {
            Box::new(existing::Existing::new(&file.name, spec, folder, context, reporter))
        }
        ProviderSpec::Hosts(spec) => Box::new(hosts::Hosts::new(file, spec, folder, dir, reporter)?),
        ProviderSpec::Aks(spec) => Box::new(aks::Aks::new(file, spec, dir, context, reporter)?),
    })
}

/// Returns the programs that the provider of `file` would download for a new cluster.
pub fn packages(file: &ClusterFile) -> Result<Vec<Package>> {
    match &file.spec.provider {
        #[cfg(not(target_os = "linux"))]
        ProviderSpec::Local(_) => Err(local_needs_linux()),
        #[cfg(target_os = "linux")]
        ProviderSpec::Local(spec) => local::packages(file, spec),
        _ => Ok(Vec::new()),
    }
}

/// Returns the error for anything that needs the `local` provider.
#[cfg(not(target_os = "linux"))]
pub fn local_needs_linux() -> settle_core::Error {
    settle_core::Error::input("the `local` provider runs only on Linux")
        .hint("start a cluster with a tool such as kind, and set `provider: {existing: {}}`")
}
