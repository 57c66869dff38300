//! The request behind `settle apply`.

use std::{path::PathBuf, time::Duration};

use settle_core::cluster_file::Helm;
use settle_engine::{DEFAULT_TIMEOUT, Interrupt, LogScope, Origin};
use settle_kube::Overrides;

use super::{readiness::Readiness, stray_flags::StrayFlags};

/// Says which manifests to [`apply`](crate::apply()), and to which cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Apply {
    /// The manifests: files, folders, https URLs, or `-` for standard input.
    pub paths: Vec<PathBuf>,
    /// Read the subfolders of folders too.
    pub recursive: bool,
    /// Folders or URLs of kustomizations.
    pub kustomizations: Vec<PathBuf>,
    /// The folder for downloads, like `SETTLE_CACHE`. Without it, `kustomize` or `kubectl` must be in `PATH`.
    pub cache: Option<PathBuf>,
    /// The URL of a copy of conda-forge to download programs from, like `SETTLE_MIRROR`.
    pub mirror: Option<String>,
    /// The set to record the objects in. Without one, no inventory is kept.
    pub name: Option<String>,
    /// The namespace for objects that name none, like kubectl's `--namespace`. The inventory is kept there too.
    pub namespace: Option<String>,
    /// Delete the members of the set that the input no longer has, once the rest is ready.
    pub prune: bool,
    /// Prune Namespaces, CRDs, claims and volumes too.
    pub delete_data: bool,
    /// Take over objects that belong to another set, or to a Helm release.
    pub adopt: bool,
    /// Wait for everything to be ready. Without this, the run waits only where the order needs it.
    pub wait: bool,
    /// What counts as ready.
    pub readiness: Readiness,
    /// How long the whole run may take.
    pub timeout: Duration,
    /// The kubeconfig to use instead of `KUBECONFIG` or `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use instead of the kubeconfig's current one.
    pub context: Option<String>,
    pub(crate) overrides: Overrides,
    pub(crate) stray_flags: StrayFlags,
    /// Only the objects whose labels match this selector are used.
    pub(crate) selector: Option<String>,
    /// A chart to install in place of manifests, as the release that `name` names.
    pub(crate) chart: Option<ChartRequest>,
    pub(crate) interrupt: Interrupt,
    pub(crate) origin: Origin,
    pub(crate) logs: LogScope,
    /// If this is set, a run that fails is rolled back, and that may take this long.
    pub(crate) rollback_timeout: Option<Duration>,
}

/// A chart and its values.
#[derive(Debug, Clone)]
pub(crate) struct ChartRequest {
    pub(crate) helm: Helm,
    /// Further values, each in the syntax of Helm's `--set`.
    pub(crate) settings: Vec<String>,
}

impl Apply {
    /// Returns a request that waits for up to ten minutes, keeps no inventory and prunes nothing.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self {
            paths: paths.into_iter().map(Into::into).collect(),
            recursive: false,
            kustomizations: Vec::new(),
            cache: None,
            mirror: None,
            name: None,
            namespace: None,
            wait: true,
            readiness: Readiness::default(),
            timeout: DEFAULT_TIMEOUT,
            kubeconfig: None,
            context: None,
            overrides: Overrides::default(),
            stray_flags: StrayFlags::default(),
            prune: false,
            delete_data: false,
            adopt: false,
            selector: None,
            chart: None,
            interrupt: Interrupt::default(),
            origin: Origin::default(),
            logs: LogScope::None,
            rollback_timeout: None,
        }
    }
}
