//! Where clusters come from, and what is remembered about them between runs.

mod existing;
pub mod files;
pub mod local;
mod state;
pub mod tools;
pub mod web;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use settle_core::{
    Error, Result,
    cluster_file::{self, ClusterFile},
    event::Reporter,
};
use settle_kube::{Access, Client};

/// What a provider needs from the machine that it runs on.
#[derive(Debug, Clone)]
pub struct Surroundings {
    /// Holds each cluster's state.
    pub home: PathBuf,
    pub tools: tools::Toolbox,
    /// The `settle` program, which the local provider runs its simulated nodes with.
    pub program: PathBuf,
    /// Overrides what the cluster file says about reaching an existing cluster.
    pub access: Access,
}

/// A cluster whose API server can be talked to.
pub struct Delivered {
    pub client: Client,
    /// The provider had to start or change something.
    pub changed: bool,
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// Brings the cluster to what the file asks for, from whatever state it is in.
    async fn up(&mut self) -> Result<Delivered>;

    /// A client for the cluster as it is, without changing anything. `None` if it has not been made.
    async fn observe(&self) -> Result<Option<Client>>;

    /// The version of Kubernetes that the file asks for, if the provider is the one to install it.
    fn version(&self) -> Option<String> {
        None
    }

    /// How many nodes the file asks for, if it says.
    fn nodes(&self) -> Option<usize> {
        None
    }

    /// Where the credentials injector serves, if this provider runs it itself instead of in a pod.
    fn injector_url(&self) -> Option<String> {
        None
    }

    /// Has that injector run with these settings, or with none stops it. The cluster must be up.
    async fn host_injector(&mut self, _settings: Option<&[u8]>) -> Result<()> {
        Ok(())
    }

    /// Why the delivered cluster cannot become ready, if its own machinery has broken.
    fn fault(&mut self) -> Option<Error> {
        None
    }

    /// A client for removing the addons, if the cluster is one that outlives `down`.
    async fn survivor(&mut self) -> Result<Option<Client>> {
        Ok(None)
    }

    /// Destroys what the provider made, and forgets the cluster.
    async fn down(&mut self) -> Result<()>;

    /// What `down` does, to ask the user with: "delete the local cluster demo and its data".
    fn describe_down(&self) -> String;

    fn access(&self) -> Result<Access>;
}

/// The provider that `file` names. Relative paths in the file start at `folder`.
pub fn open(
    file: &ClusterFile,
    folder: &Path,
    around: &Surroundings,
    reporter: &Reporter,
) -> Result<Box<dyn Provider>> {
    let dir = state::ClusterDir::new(&around.home, &file.name);
    Ok(match &file.spec.provider {
        cluster_file::Provider::Local(spec) => {
            Box::new(local::Local::new(file, spec, folder, dir, around, reporter)?)
        }
        cluster_file::Provider::Existing(spec) => {
            Box::new(existing::Existing::new(spec, folder, dir, around, reporter))
        }
    })
}
