//! The request behind `settle wait` and `settle status`.

use std::{path::PathBuf, time::Duration};

use settle_engine::DEFAULT_TIMEOUT;
use settle_kube::Overrides;

use super::{readiness::Readiness, stray_flags::StrayFlags};

/// Says what to [`wait`](crate::wait()) for. With no targets and no paths, that is the whole cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Wait {
    /// The objects, as kubectl takes them: several `KIND/NAME`, a kind and names, or kinds with commas between them.
    pub targets: Vec<String>,
    /// A label selector, for targets that are only kinds.
    pub selector: Option<String>,
    /// Look for the targets in every namespace.
    pub all_namespaces: bool,
    /// Manifests that name the objects: files, folders, https URLs, and `-` for standard input. Not cluster files.
    pub paths: Vec<PathBuf>,
    /// Read the subfolders of folders too.
    pub recursive: bool,
    /// Folders or URLs of kustomizations.
    pub kustomizations: Vec<PathBuf>,
    /// The folder for downloads, like `SETTLE_CACHE`. Without it, `kustomize` or `kubectl` must be in `PATH`.
    pub cache: Option<PathBuf>,
    /// The URL of a copy of conda-forge to download programs from, like `SETTLE_MIRROR`.
    pub mirror: Option<String>,
    /// What the objects must meet instead of being ready, in the forms of `--for`.
    pub conditions: Vec<String>,
    /// What counts as ready.
    pub readiness: Readiness,
    /// The namespace of the targets, like kubectl's `--namespace`.
    pub namespace: Option<String>,
    /// How long to wait. Zero means to look once, as [`status`](crate::status) does.
    pub timeout: Duration,
    /// The kubeconfig to use instead of `KUBECONFIG` or `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use instead of the kubeconfig's current one.
    pub context: Option<String>,
    pub(crate) overrides: Overrides,
    pub(crate) stray_flags: StrayFlags,
}

/// Tells `settle wait` from `settle status`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum WaitMode {
    UntilReady,
    /// Look once, and say whether everything is ready now.
    Once,
}

impl Wait {
    /// Returns a request that waits for up to ten minutes until the targets are ready.
    pub fn new(targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            targets: targets.into_iter().map(Into::into).collect(),
            selector: None,
            all_namespaces: false,
            paths: Vec::new(),
            recursive: false,
            kustomizations: Vec::new(),
            cache: None,
            mirror: None,
            conditions: Vec::new(),
            readiness: Readiness::default(),
            namespace: None,
            timeout: DEFAULT_TIMEOUT,
            kubeconfig: None,
            context: None,
            overrides: Overrides::default(),
            stray_flags: StrayFlags::default(),
        }
    }
}
