//! The cluster file, `settle.yaml`: its types, its parser, and the checks on it.

mod addon;
pub mod aks;
mod check;
mod confinement;
mod edits;
mod environment;
mod file;
pub mod hosts;
mod kubeconfig;
mod lenient;
pub mod local;
mod merge;
mod overlay;
mod parse;
mod pool;
mod provider;
pub mod provision;
mod ready;
mod remote;
mod spec;
mod variables;

pub use self::{
    addon::{AddonSpec, Helm, Manifest, ValuesLayer},
    file::ClusterFile,
    kubeconfig::{self_contained_kubeconfig, single_context_kubeconfig},
    lenient::Short,
    local::LocalSpec,
    merge::merge,
    parse::{environments_of, is_cluster, is_cluster_file},
    pool::{Pool, Taint, TaintEffect},
    provider::{ExistingSpec, ProviderSpec},
    remote::{GitSource, OciSource},
    spec::{API_VERSION, DeletionPolicy, GROUP, Spec, schema},
    variables::{OuterVariables, OwnVariables},
};

#[cfg(test)]
mod tests;
