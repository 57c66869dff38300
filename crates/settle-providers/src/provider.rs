//! The trait that every provider implements, and the types that its methods exchange.

use std::{collections::BTreeMap, path::PathBuf};

use async_trait::async_trait;
use settle_core::{
    Error, ObjectId, Result,
    event::Reporter,
    lifecycle::{ClusterChange, Version},
    phase::Identity,
};
use settle_io::tools;
use settle_kube::{Client, KubeconfigOptions};
use tokio::time::Instant;

/// The settings that a provider takes from its surroundings and not from the cluster file.
#[derive(Clone)]
pub struct ProviderContext {
    /// The folder in which the state of all clusters is kept, which is `SETTLE_HOME`.
    pub home: PathBuf,
    /// The cache of pinned programs.
    pub tools: tools::Toolbox,
    /// The path of the `settle` program. The local provider starts it again to run its nodes.
    pub program: PathBuf,
    /// The kubeconfig and context from the command line, which override those that the file gives for an
    /// existing cluster.
    pub access: KubeconfigOptions,
    /// The values of those environment variables in [`crate::aks::VARIABLES`] that are set.
    pub variables: BTreeMap<String, String>,
    /// The namespace of the Cluster resource, if the operator is the caller. The resource's author is not
    /// trusted, so nothing that the provider fetches for it may run a program or name a file.
    pub tenant: Option<String>,
}

/// What a provider has seen of its cluster at one moment.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub exists: bool,
    /// The changes that would make the cluster match its file, in the order in which to make them.
    pub changes: Vec<ClusterChange>,
    /// Describes an operation that is running on the cluster, whether or not Settle started it.
    pub busy: Option<String>,
    /// The reason why the cluster could not be seen. If it is set, the other fields mean nothing.
    pub outage: Option<String>,
}

impl Observation {
    /// Returns the observation of a cluster that exists and needs these changes.
    pub(crate) fn of(changes: Vec<ClusterChange>) -> Self {
        Self { exists: true, changes, ..Self::default() }
    }

    /// Returns the observation of a cluster that cannot be seen for now.
    pub(crate) fn unreachable(reason: String) -> Self {
        Self { exists: true, outage: Some(reason), ..Self::default() }
    }
}

/// The result of [`Provider::start`].
pub enum Started {
    /// The change has been made.
    Finished,
    /// The change is under way, and [`Provider::poll`] takes this handle to follow it.
    Running(String),
    /// The change may or may not have begun, for the reason given. The next observation shows which.
    Deferred(String),
}

/// The result of [`Provider::poll`].
pub enum Progress {
    /// The operation is still running. The text describes its state.
    Running(String),
    /// The operation is over, or its handle no longer tells anything. The next observation shows what it did.
    Ended,
    Failed(Error),
}

/// One source of clusters, bound to one cluster file. A provider makes a change only when it is told to, and
/// the methods that do not apply to it have defaults.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Returns the identity of the cluster that the file leads to now, so that a run can notice if it is a
    /// different one from last time.
    async fn identify(&mut self) -> Result<Identity>;

    /// Compares the cluster with its file, without changing anything. It fails if the file asks for a change
    /// that the provider cannot make.
    async fn observe(&mut self) -> Result<Observation>;

    /// Tells the provider that the observations which follow are for a run that makes changes, and not for a
    /// status check.
    fn begin_run(&mut self) {}

    /// Returns the pods that `changes` would evict, and that nothing would make anew. The changes must be those of
    /// the latest observation.
    async fn pods_lost_by(&mut self, _changes: &[ClusterChange]) -> Result<Vec<ObjectId>> {
        Ok(Vec::new())
    }

    /// Starts `change`, which must be the first change of the latest observation.
    async fn start(&mut self, change: &ClusterChange, _deadline: Instant) -> Result<Started> {
        Err(Error::failed(format!("this provider cannot {change}")))
    }

    /// Checks on an operation for which [`Self::start`] has returned a handle, possibly in an earlier run.
    async fn poll(&mut self, _handle: &str) -> Result<Progress> {
        Ok(Progress::Ended)
    }

    /// Returns the kubeconfig and context of the cluster, which must exist.
    async fn kubeconfig(&mut self) -> Result<KubeconfigOptions>;

    /// Returns a client for the cluster's API server.
    async fn connect(&mut self, reporter: &Reporter) -> Result<Client> {
        Client::connect(&self.kubeconfig().await?, reporter).await
    }

    /// Returns the version of Kubernetes that the file asks for, if this provider installs Kubernetes itself.
    fn version(&self) -> Option<Version> {
        None
    }

    /// Returns how many nodes the cluster should have at least, if the provider knows.
    fn min_nodes(&self) -> Option<usize> {
        None
    }

    /// Returns true if the cluster's pods are only reported as running, and no container runs.
    fn has_simulated_nodes(&self) -> bool {
        false
    }

    /// Returns the URL of the credentials injector, if this provider runs it as a process and not in a pod.
    fn injector_url(&self) -> Option<String> {
        None
    }

    /// Runs the provider's own credentials injector with these settings, or stops it if there are none. The
    /// cluster must be running.
    async fn host_injector(&mut self, _settings: Option<&[u8]>) -> Result<()> {
        Ok(())
    }

    /// Returns an error if something that the provider runs has broken, such as a process of a local control
    /// plane, so that waiting for the cluster is pointless.
    fn fault(&mut self) -> Option<Error> {
        None
    }

    /// Tells the user at which addresses the cluster's Services can be reached, once they answer there. The
    /// cluster must be ready.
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

    /// Returns true if the cluster still exists after `settle down`, which then removes only the addons.
    fn survives_down(&self) -> bool {
        false
    }

    /// Destroys what the provider has created. It is safe to call again after an interruption.
    async fn down(&mut self, _deadline: Instant) -> Result<()> {
        Ok(())
    }

    /// Describes what `settle down` would do, for the confirmation prompt. An example is "delete the local
    /// cluster demo and its data".
    fn describe_down(&self) -> String;
}
