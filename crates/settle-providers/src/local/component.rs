//! The processes that make up a local control plane, and their names.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A process of the control plane. The variants are in the order in which they start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Component {
    Etcd,
    ApiServer,
    Controllers,
    Scheduler,
    /// The node simulator, which runs only for simulated nodes.
    Nodes,
    /// The credentials injector, which runs only if the cluster file asks for it.
    Injector,
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Controllers => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Nodes => "node-simulator",
            Self::Injector => "credentials-injector",
        })
    }
}
