//! The operator's configuration, as the command line and the environment give it.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use settle_kube::KubeconfigOptions;

/// The options of `settle operator`.
pub(crate) struct Settings {
    /// How to reach the cluster that holds the Cluster resources.
    pub(crate) access: KubeconfigOptions,
    /// The only namespace whose resources are handled, or `None` for all namespaces.
    pub(crate) namespace: Option<String>,
    /// The address at which the metrics and the health checks are served.
    pub(crate) listen: SocketAddr,
    /// How many resources may be reconciled at once.
    pub(crate) parallel: usize,
    /// The time limit for one reconcile, or `None` for the same default as `settle up` has.
    pub(crate) timeout: Option<Duration>,
    /// The folder in which downloads are kept.
    pub(crate) cache: PathBuf,
    /// The mirror that programs are downloaded from, if there is one.
    pub(crate) mirror: Option<String>,
}
