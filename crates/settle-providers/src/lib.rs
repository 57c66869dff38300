//! Where clusters come from, how they are changed, and what is remembered about them between runs.
//!
//! A [`Provider`] only observes, lists changes, starts one and polls it. The [`Driver`] decides when, and keeps the
//! status.

pub mod aks;
mod existing;
mod hosts;
pub mod local;
mod nodes;
mod reconciler;
mod state;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
pub use reconciler::{Approval, Reconciler, StatusStore};
use settle_core::{
    Error, Result,
    cluster_file::{self, ClusterFile},
    event::Reporter,
    lifecycle::{ClusterChange, Version},
    phase::Identity,
};
use settle_io::tools;
use settle_kube::{Client, KubeconfigOptions};
pub use state::ClusterDir;
use tokio::time::Instant;

/// What a provider needs from the machine that it runs on.
#[derive(Clone)]
pub struct ProviderContext {
    /// Holds each cluster's state.
    pub home: PathBuf,
    pub tools: tools::Toolbox,
    /// The `settle` program, which the local provider runs its nodes with.
    pub program: PathBuf,
    /// Overrides what the cluster file says about reaching an existing cluster.
    pub access: KubeconfigOptions,
    /// Those of [`aks::VARIABLES`] that are set.
    pub variables: BTreeMap<String, String>,
    /// For a Cluster resource: its namespace. Nothing that it leads to may then run a program or name a file.
    pub tenant: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub exists: bool,
    /// What is left to do, in order.
    pub changes: Vec<ClusterChange>,
    /// An operation that is in flight, whoever started it.
    pub busy: Option<String>,
    /// Why the cluster could not be seen. The rest then says nothing.
    pub outage: Option<String>,
}

impl Observation {
    fn of(changes: Vec<ClusterChange>) -> Self {
        Self { exists: true, changes, ..Self::default() }
    }

    fn blind(why: String) -> Self {
        Self { exists: true, outage: Some(why), ..Self::default() }
    }
}

pub enum Started {
    Finished,
    /// With the handle to poll it by.
    Running(String),
    /// It may or may not have begun, for this reason. The next observation tells.
    Deferred(String),
}

pub enum Progress {
    Running(String),
    /// It is over, or nothing more can be learnt of it. The next observation tells the rest.
    Ended,
    Failed(Error),
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// Which cluster the file stands for now.
    async fn identify(&mut self) -> Result<Identity>;

    /// Changes nothing. What cannot be done is an error.
    async fn observe(&mut self) -> Result<Observation>;

    /// The observations from now on are for a run that makes changes.
    fn begin_run(&mut self) {}

    /// Starts the first change of the latest observation.
    async fn start(&mut self, change: &ClusterChange, _deadline: Instant) -> Result<Started> {
        Err(Error::failed(format!("this provider cannot {change}")))
    }

    async fn poll(&mut self, _handle: &str) -> Result<Progress> {
        Ok(Progress::Ended)
    }

    /// How to reach the cluster, once it exists.
    async fn access(&mut self) -> Result<KubeconfigOptions>;

    async fn connect(&mut self, reporter: &Reporter) -> Result<Client> {
        Client::connect(&self.access().await?, reporter).await
    }

    /// The version of Kubernetes that the file asks for, if the provider is the one to install it.
    fn version(&self) -> Option<Version> {
        None
    }

    /// How many nodes the file asks for, if it says.
    fn nodes(&self) -> Option<usize> {
        None
    }

    /// Returns true if the cluster's pods are only reported as running, and no container runs.
    fn has_simulated_nodes(&self) -> bool {
        false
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

    /// Tells the user how to reach what the cluster serves, once that works. The cluster must be ready.
    async fn announce(&mut self, _client: &Client) -> Result<()> {
        Ok(())
    }

    /// Makes the images in these archives available to the cluster's pods.
    async fn load_images(&mut self, _archives: &[PathBuf]) -> Result<()> {
        Err(Error::input("only a local cluster can load images").hint("push them to a registry"))
    }

    /// Ends the cluster's processes, and keeps its data for the next `up`.
    async fn stop(&mut self) -> Result<()> {
        Err(Error::input("only a local cluster can be stopped"))
    }

    /// Whether the cluster outlives `down`, which then removes only the addons.
    fn survives_down(&self) -> bool {
        false
    }

    /// Destroys what the provider has made. It can be run again after any interruption.
    async fn down(&mut self, _deadline: Instant) -> Result<()> {
        Ok(())
    }

    /// What `down` does, to ask the user with: "delete the local cluster demo and its data".
    fn describe_down(&self) -> String;
}

/// The provider that `file` names. Relative paths in the file start at `folder`.
pub fn open(
    file: &ClusterFile,
    folder: &Path,
    context: &ProviderContext,
    reporter: &Reporter,
) -> Result<Box<dyn Provider>> {
    use cluster_file::ProviderSpec::*;
    let dir = ClusterDir::new(&context.home, &file.name);
    Ok(match &file.spec.provider {
        Local(spec) => Box::new(local::Local::new(file, spec, folder, dir, context, reporter)?),
        Existing(spec) => Box::new(existing::Existing::new(&file.name, spec, folder, context, reporter)),
        Hosts(spec) => Box::new(hosts::Hosts::new(file, spec, folder, dir, reporter)?),
        Aks(spec) => Box::new(aks::Aks::new(file, spec, dir, context, reporter)?),
    })
}
