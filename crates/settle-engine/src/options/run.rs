//! What a run is asked to do, and how it can fail.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use settle_core::{
    Bundle, Error, ObjectId, expectation::Expectation, http_check::HttpCheck, inventory::Set,
    saved_plan::ReviewedChange,
};
use settle_io::git;

use super::{confirmation::Confirmation, policy::ReadinessPolicy, target::Target};

/// Everything that a run is about. Any of the bundle, the targets and the cluster may be left out.
#[derive(Default)]
pub struct RunOptions {
    /// The objects that must be in the cluster as their manifests have them, and be ready.
    pub bundle: Bundle,
    /// The set whose inventory records those objects. Without a set, nothing is recorded and nothing is pruned.
    pub set: Option<Set>,
    /// Further objects that must be ready. They are never written.
    pub targets: Vec<Target>,
    /// If there are any, the targets must meet these instead of being ready.
    pub expectations: Vec<Expectation>,
    /// Requests to applications that must succeed.
    pub checks: Vec<HttpCheck>,
    /// What the cluster itself must have. Without this, the cluster is not checked.
    pub cluster: Option<ClusterRequirements>,
    pub policy: ReadinessPolicy,
    /// The caller knows that the nodes are simulated. Otherwise the engine finds out from their labels.
    pub has_simulated_nodes: bool,
}

impl RunOptions {
    /// Returns the options for another run on the same set, for which the same counts as ready.
    pub(crate) fn without_input(&self) -> Self {
        Self {
            set: self.set.clone(),
            cluster: self.cluster.clone(),
            policy: self.policy.clone(),
            has_simulated_nodes: self.has_simulated_nodes,
            ..Self::default()
        }
    }
}

/// The choices that only a run which writes has.
#[derive(Default)]
pub struct ApplyOptions {
    /// Wait for everything to be ready. Without this, the run waits only where the order needs it, unless it has
    /// something to prune.
    pub wait: bool,
    /// Delete the members of the set that the bundle no longer has.
    pub prune: bool,
    /// If this names any addons, only their members are pruned.
    pub only: Vec<String>,
    /// The other addons of the file, if `only` names any.
    pub left_out: Vec<String>,
    /// Prune Namespaces, CRDs, claims and volumes too.
    pub delete_data: bool,
    /// Take over objects that belong to another set or to a Helm release.
    pub adopt: bool,
    /// Confirms the removal of whole addons.
    pub confirmation: Confirmation,
    /// Members that are not pruned, although the bundle lacks them.
    pub spared: BTreeSet<ObjectId>,
    pub origin: Origin,
    /// The revision that the bundle comes from, if the run is a rollback.
    pub rollback_to: Option<u64>,
    /// If this is set, the run is refused unless these are all the changes that it would make.
    pub reviewed: Option<Vec<ReviewedChange>>,
    /// If this is set, a run that fails is rolled back, and that may take this long.
    pub rollback_timeout: Option<Duration>,
}

/// The choices of a rollback.
#[derive(Default)]
pub struct RollbackOptions {
    /// The revision to go back to, if not the last one that was ready.
    pub to: Option<u64>,
    /// If this names any addons, only those are rolled back.
    pub only: Vec<String>,
    /// Take back objects that belong to another set by now.
    pub adopt: bool,
    pub confirmation: Confirmation,
    pub origin: Origin,
}

impl RollbackOptions {
    pub(crate) fn after_failure_of(apply: &ApplyOptions) -> Self {
        let origin = Origin { job: apply.origin.job.clone(), ..Origin::default() };
        Self {
            to: None,
            only: apply.only.clone(),
            adopt: apply.adopt,
            confirmation: Confirmation::Given,
            origin,
        }
    }
}

/// Says whose logs a run shows as they come.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum LogScope {
    #[default]
    None,
    /// Those of Jobs and hooks.
    Jobs,
    /// Those of every pod that the run starts.
    All,
}

/// Where a run comes from, as far as the caller knows. It is recorded in the set's history.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    /// A folder of the input. If the run records a revision, `git` is asked for the commit there.
    pub folder: Option<PathBuf>,
    /// The commit to record if that gives none.
    pub commit: Option<String>,
    /// The URL or the name of the CI job.
    pub job: Option<String>,
}

impl Origin {
    pub async fn commit(&self) -> Option<String> {
        let of_folder = async { git::commit_of(self.folder.as_ref()?).await };
        of_folder.await.or(self.commit.clone())
    }
}

/// What a cluster must have in order to be ready. Each count means "at least".
#[derive(Debug, Clone, Default)]
pub struct ClusterRequirements {
    /// Without a count, every node that has registered and is not cordoned must be ready.
    pub nodes: Option<usize>,
    /// How many nodes the provider has made. It stands in for `nodes`, but goes down by one for each node that is waived.
    pub provided_nodes: Option<usize>,
    pub control_planes: Option<usize>,
    pub api_servers: Option<usize>,
    /// Without a count of nodes, a cluster that has none is not ready.
    pub needs_a_node: bool,
    /// Without a count of nodes, those that the control plane has lost are left out, as long as another is ready.
    pub tolerates_lost_nodes: bool,
    /// The Deployments, DaemonSets and StatefulSets in `kube-system` must be ready, and its Jobs must have finished.
    /// The workloads of `calico-system` and OpenShift's ClusterOperators must be ready too, if there are any.
    pub system_workloads: bool,
}

/// A check that the run makes on every tick. It returns an error if the caller knows that the run cannot succeed, for
/// example because a process of a local cluster has died.
pub type AbortCheck<'a> = &'a mut (dyn FnMut() -> Option<Error> + Send);

/// Why an apply did not succeed.
#[derive(Debug)]
pub enum RunError {
    /// Another run changed the inventory after the bundle's charts were rendered. No object of the bundle was written,
    /// and the caller should render the charts again.
    InventoryChanged,
    /// The run is limited to some addons and has something to prune, which may only have moved to another. Nothing was
    /// written, and the caller should add [`Bundle::other_addons`].
    NeedsOtherAddons,
    Failed(Error),
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Self {
        match error {
            RunError::InventoryChanged => Self::failed("another run has changed the cluster meanwhile"),
            RunError::NeedsOtherAddons => Self::failed("cannot prune without reading the other addons"),
            RunError::Failed(error) => error,
        }
    }
}

/// Says whether a run writes, and when it ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum RunMode {
    /// Write what differs, and wait until everything is ready.
    ApplyAndWait,
    /// Write what differs, and wait only where the order needs it.
    ApplyOnly,
    /// Write nothing, and wait until everything is ready.
    Wait,
    /// Write nothing, and end as soon as everything has a verdict.
    Status,
    /// Write nothing, and end as soon as anything is not ready or has drifted.
    Monitor,
}

impl RunMode {
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::ApplyAndWait | Self::ApplyOnly)
    }

    /// Returns true if the run succeeds only when every object is ready.
    pub(crate) fn needs_readiness(self) -> bool {
        self != Self::ApplyOnly
    }
}
