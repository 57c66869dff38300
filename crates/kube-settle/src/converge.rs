//! `settle up`: a cluster file into a cluster that is ready.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use settle_core::{
    Result,
    credentials::Developer,
    event::{Event, Reporter, Summary},
};

use crate::{Readiness, cluster::ClusterResource, consent::Confirmation, interrupt::Interrupt};

/// Which cluster to [`converge`], and where its state is kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct Converge {
    /// The cluster file.
    pub file: PathBuf,
    /// Holds the state of each cluster, as `SETTLE_HOME` does.
    pub home: PathBuf,
    /// Holds downloads, as `SETTLE_CACHE` does.
    pub cache: PathBuf,
    /// A copy of conda-forge to download from, as `SETTLE_MIRROR` names.
    pub mirror: Option<String>,
    /// The `settle` program, which runs the local provider's simulated nodes. By default it is looked up in `PATH`.
    pub program: PathBuf,
    /// Values for `${NAME}` in the file, and the `AZURE_*` variables for the `aks` provider.
    pub variables: BTreeMap<String, String>,
    /// Apply only these addons, and prune nothing of the others.
    pub only: Vec<String>,
    /// Remove the addons, pools and hosts that the file no longer has. Without this, their removal is an error.
    pub yes: bool,
    /// Delete the Namespaces, CRDs, claims and volumes that leave the addons too.
    pub delete_data: bool,
    /// Take over objects that belong to another set, or to a Helm release.
    pub adopt: bool,
    /// Restart the workloads whose pods started without the credentials addon's credentials.
    pub restart_missed: bool,
    /// Wait for everything to be ready. The order is kept either way.
    pub wait: bool,
    /// These go before what the file says.
    pub readiness: Readiness,
    /// The default is ten minutes, or an hour for `hosts` and `aks`.
    pub timeout: Option<Duration>,
    /// For the `existing` provider, in place of what the file says.
    pub kubeconfig: Option<PathBuf>,
    /// For the `existing` provider, in place of what the file says.
    pub context: Option<String>,
    /// What stands in for `yes`.
    pub(crate) consent: Confirmation,
    pub(crate) interrupt: Interrupt,
    /// For a Cluster resource, which then stands in for `file`.
    pub(crate) tenant: Option<ClusterResource>,
    /// Without it, the credentials addon needs the path of every file.
    pub(crate) developer: Developer,
    /// Gives the variables that `variables` lacks.
    pub(crate) environment: fn(&str) -> Option<String>,
}

/// Variables may be secrets, so only their names are shown.
impl fmt::Debug for Converge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Converge")
            .field("file", &self.file)
            .field("home", &self.home)
            .field("variables", &self.variables.keys())
            .finish_non_exhaustive()
    }
}

impl Converge {
    /// A request that waits, and removes nothing that needs confirmation.
    pub fn new(file: impl Into<PathBuf>, home: impl Into<PathBuf>, cache: impl Into<PathBuf>) -> Self {
        Self {
            file: file.into(),
            home: home.into(),
            cache: cache.into(),
            mirror: None,
            program: "settle".into(),
            wait: true,
            readiness: Readiness::default(),
            timeout: None,
            tenant: None,
            kubeconfig: None,
            context: None,
            yes: false,
            variables: BTreeMap::new(),
            only: Vec::new(),
            environment: |_| None,
            restart_missed: false,
            developer: Developer::default(),
            delete_data: false,
            adopt: false,
            consent: Confirmation::Withheld,
            interrupt: Interrupt::default(),
        }
    }
}

/// Brings up the cluster that a file describes, applies its addons, and waits until all is ready.
pub async fn converge(
    request: &Converge,
    on_event: impl Fn(&Event) + Send + Sync + 'static,
) -> Result<Summary> {
    request.up(None, &Reporter::new(on_event)).await
}

#[test]
fn a_request_shows_no_value_of_a_variable() {
    let mut request = Converge::new("settle.yaml", "home", "cache");
    request.variables.insert("AZURE_CLIENT_SECRET".into(), "hunter2".into());
    let shown = format!("{request:?}");
    assert!(shown.contains("AZURE_CLIENT_SECRET") && !shown.contains("hunter2"), "{shown}");
}
