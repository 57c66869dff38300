//! The cluster file, `settle.yaml`: its types, its parser, and the checks on it.

mod addon;
pub mod aks;
mod check;
mod confinement;
mod edits;
mod file;
pub mod hosts;
mod kubeconfig;
mod lenient;
pub mod local;
mod merge;
mod parse;
mod pool;
pub mod provision;
mod ready;
mod spec;

pub use self::{
    addon::{AddonSpec, Helm, Manifest},
    file::ClusterFile,
    kubeconfig::{self_contained_kubeconfig, single_context_kubeconfig},
    lenient::Short,
    local::LocalSpec,
    merge::merge,
    parse::{is_cluster, is_cluster_file},
    pool::{Pool, Taint, TaintEffect},
    spec::{API_VERSION, DeletionPolicy, ExistingSpec, GROUP, ProviderSpec, Spec, schema},
};

#[cfg(test)]
mod tests;
