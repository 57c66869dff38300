//! A change that a provider makes to a cluster, such as adding a pool.

use std::fmt;

/// What a change does to the cluster or to some of its pools.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    Create,
    /// Starts processes that have stopped.
    Start,
    /// Runs the provisioning steps that are due.
    Provision,
    /// Tries again after an operation has failed.
    Repair,
    /// Changes the Kubernetes version.
    Upgrade,
    /// Changes other settings.
    Update,
    Add,
    Remove,
}

/// One change that is still to be made. It is displayed as a phrase, such as `add pool workers`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterChange {
    pub kind: ChangeKind,
    /// What the targets are called, such as `pool`.
    pub noun: &'static str,
    /// The names of the pools or hosts that change. It is empty if the cluster itself does.
    pub targets: Vec<String>,
    /// Text that is displayed right after the targets, such as ` from 1.33 to 1.34`.
    pub detail: String,
}

impl ClusterChange {
    pub fn new(
        kind: ChangeKind,
        noun: &'static str,
        targets: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { kind, noun, targets: targets.into_iter().map(Into::into).collect(), detail: String::new() }
    }

    /// Returns a change to the cluster as a whole.
    pub fn of_cluster(kind: ChangeKind) -> Self {
        Self::new(kind, "", None::<String>)
    }

    pub(super) fn with_detail(self, detail: String) -> Self {
        Self { detail, ..self }
    }
}

impl fmt::Display for ClusterChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match (&self.targets[..], self.noun) {
            ([], _) if self.kind == ChangeKind::Upgrade => "the control plane".into(),
            ([], _) => "the cluster".into(),
            (names, "") => names.join(", "),
            ([name], noun) => format!("{noun} {name}"),
            (names, noun) => format!("{noun}s {}", names.join(", ")),
        };
        write!(f, "{} {subject}{}", format!("{:?}", self.kind).to_lowercase(), self.detail)
    }
}
