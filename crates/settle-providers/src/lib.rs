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
        ProviderSpec::Local(spec) => Box::new(local::Local::new(file, spec, folder, dir, context, reporter)?),
        ProviderSpec::Existing(spec) => {
            Box::new(existing::Existing::new(&file.name, spec, folder, context, reporter))
        }
        ProviderSpec::Hosts(spec) => Box::new(hosts::Hosts::new(file, spec, folder, dir, reporter)?),
        ProviderSpec::Aks(spec) => Box::new(aks::Aks::new(file, spec, dir, context, reporter)?),
    })
}
