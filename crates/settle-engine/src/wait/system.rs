//! Lists the objects besides nodes that make up a cluster itself.

use settle_core::{
    GroupKind, ObjectId,
    kinds::{API_SERVICE, DAEMON_SET, DEPLOYMENT, JOB, STATEFUL_SET},
};
use settle_kube::{Discovery, ListQuery, Lookup};

use crate::options::{KindRef, NameOrSelector, Target};

const KUBE_SYSTEM: &str = "kube-system";
/// The namespace in which Calico's operator runs the pod network. It is watched even if it does not exist, since a run
/// may install that operator.
const CALICO_SYSTEM: &str = "calico-system";
/// The kind with which OpenShift reports on each of its parts, none of which runs in `kube-system`.
const CLUSTER_OPERATOR: (&str, &str) = ("config.openshift.io", "ClusterOperator");

/// A group of the cluster's objects that is counted together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SystemPart {
    KubeSystem,
    CalicoSystem,
    ClusterOperators,
    ApiServices,
}

impl SystemPart {
    pub(super) const ALL: [Self; 4] =
        [Self::KubeSystem, Self::CalicoSystem, Self::ClusterOperators, Self::ApiServices];

    /// Returns the part that one of the objects of [`targets`] belongs to.
    pub(super) fn of(id: &ObjectId) -> Self {
        match (id.kind.pair(), id.namespace.as_str()) {
            (API_SERVICE, _) => Self::ApiServices,
            (CLUSTER_OPERATOR, _) => Self::ClusterOperators,
            (_, CALICO_SYSTEM) => Self::CalicoSystem,
            _ => Self::KubeSystem,
        }
    }

    /// Returns what the progress line calls it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::KubeSystem => "kube-system workloads",
            Self::CalicoSystem => "calico-system workloads",
            Self::ClusterOperators => "ClusterOperators",
            Self::ApiServices => "APIServices",
        }
    }
}

/// Returns the targets that select the cluster's own objects. Without `has_workloads`, those are only its APIServices.
pub(super) fn targets(has_workloads: bool, discovery: &Discovery) -> Vec<Target> {
    let mut selected = vec![(API_SERVICE, "")];
    if has_workloads {
        selected.extend([DEPLOYMENT, DAEMON_SET, STATEFUL_SET, JOB].map(|kind| (kind, KUBE_SYSTEM)));
        selected.extend([DEPLOYMENT, DAEMON_SET, STATEFUL_SET].map(|kind| (kind, CALICO_SYSTEM)));
        let cluster_operator = GroupKind::new(CLUSTER_OPERATOR.0, CLUSTER_OPERATOR.1);
        if matches!(discovery.find(&cluster_operator, None), Lookup::Served(_)) {
            selected.push((CLUSTER_OPERATOR, ""));
        }
    }
    let target = |((group, kind), namespace): ((&str, &str), &str)| Target {
        kind: KindRef::Exact(GroupKind::new(group, kind), "v1".into()),
        namespace: namespace.into(),
        selection: NameOrSelector::Selector(String::new()),
        location: None,
    };
    selected.into_iter().map(target).collect()
}

/// Returns true if the objects of this query are left out when the user may not list them, so that a role which may
/// read only the lasting workloads of `kube-system` can still check a cluster.
pub(super) fn is_optional(query: &ListQuery) -> bool {
    matches!(query.resource.kind.pair(), JOB | CLUSTER_OPERATOR) || query.namespace == CALICO_SYSTEM
}
