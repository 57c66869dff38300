//! The request behind `settle up`, and behind the other commands that take a cluster file.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use settle_core::{credentials::Developer, saved_plan::SavedPlan};
use settle_engine::{Confirmation, Interrupt, LogScope, Origin};
use settle_kube::Overrides;
use settle_sources::Tenant;

use super::readiness::Readiness;

/// Says which cluster to [`converge`](crate::converge), and where its state is kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct Converge {
    /// The cluster file.
    pub file: PathBuf,
    /// The folder for the state of each cluster, like `SETTLE_HOME`.
    pub home: PathBuf,
    /// The folder for downloads, like `SETTLE_CACHE`.
    pub cache: PathBuf,
    /// The URL of a copy of conda-forge to download programs from, like `SETTLE_MIRROR`.
    pub mirror: Option<String>,
    /// The `settle` program, which the local provider runs its nodes with. By default it is looked up in `PATH`.
    pub program: PathBuf,
    /// Values for `${NAME}` in the file, and the `AZURE_*` variables for the `aks` provider.
    pub variables: BTreeMap<String, String>,
    /// Which of the file's environments to bring up, like `--env`. A file that has any needs this.
    pub environment: Option<String>,
    /// Fail unless `settle.lock` pins exactly the file's remote sources, like `--locked`.
    pub locked: bool,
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
    /// Wait for everything to be ready. Without this, the run waits only where the order needs it.
    pub wait: bool,
    /// What counts as ready. These settings take precedence over those in the file.
    pub readiness: Readiness,
    /// How long the whole run may take. The default is ten minutes, or an hour for `hosts` and `aks`.
    pub timeout: Option<Duration>,
    /// For the `existing` provider, the kubeconfig to use instead of the one that the file names.
    pub kubeconfig: Option<PathBuf>,
    /// For the `existing` provider, the context to use instead of the one that the file names.
    pub context: Option<String>,
    pub(crate) overrides: Overrides,
    /// How a removal is confirmed if `yes` is not set.
    pub(crate) confirmation: Confirmation,
    pub(crate) interrupt: Interrupt,
    pub(crate) origin: Origin,
    pub(crate) logs: LogScope,
    /// If this is set, addons that fail are rolled back, and that may take this long.
    pub(crate) rollback_timeout: Option<Duration>,
    /// If this is set, its addons are applied in place of the file's.
    pub(crate) saved_plan: Option<Arc<SavedPlan>>,
    /// If this is set, it is read instead of `file`.
    pub(crate) resource: Option<ClusterResource>,
    /// Where the developer's own credentials are. If this is empty, the credentials addon needs the path of every file.
    pub(crate) developer: Developer,
    /// Looks up a variable that `variables` does not have.
    pub(crate) ambient_variable: fn(&str) -> Option<String>,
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
    /// Returns a request that waits, and removes nothing that needs confirmation.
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
            resource: None,
            kubeconfig: None,
            context: None,
            overrides: Overrides::default(),
            yes: false,
            variables: BTreeMap::new(),
            only: Vec::new(),
            ambient_variable: |_| None,
            environment: None,
            locked: false,
            restart_missed: false,
            developer: Developer::default(),
            delete_data: false,
            adopt: false,
            confirmation: Confirmation::Withheld,
            interrupt: Interrupt::default(),
            origin: Origin::default(),
            logs: LogScope::None,
            rollback_timeout: None,
            saved_plan: None,
        }
    }
}

/// A Cluster resource that the operator has read, with what it refers to in its namespace.
#[derive(Debug, Clone)]
pub(crate) struct ClusterResource {
    pub(crate) namespace: String,
    /// The resource as the text of a cluster file.
    pub(crate) document: String,
    pub(crate) tenant: Tenant,
}

#[test]
fn a_request_shows_no_value_of_a_variable() {
    let mut request = Converge::new("settle.yaml", "home", "cache");
    request.variables.insert("AZURE_CLIENT_SECRET".into(), "hunter2".into());
    let shown = format!("{request:?}");
    assert!(shown.contains("AZURE_CLIENT_SECRET") && !shown.contains("hunter2"), "{shown}");
}
