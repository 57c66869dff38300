//! Counts the API servers that are alive, from the best evidence that this user can see.

use std::{collections::HashMap, time::Duration};

use settle_core::{Json, kinds::POD};
use settle_kube::{Resource, cache::Store};
use tokio::time::Instant;

use crate::engine::view::{ClusterView, NotSynced};

/// As kubeadm labels them, and as kOps and Talos do.
const POD_LABELS: [&str; 2] = ["component=kube-apiserver", "k8s-app=kube-apiserver"];
const LEASE_LABEL: &str = "apiserver.kubernetes.io/identity=kube-apiserver";
/// An API server renews its lease every ten seconds. The lease outlives it by an hour.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct ApiServers {
    /// Each lease's renewal time, and when that was seen to advance.
    leases: HashMap<String, (String, Option<Instant>)>,
    /// Since when the leases have been watched without a break.
    watched_since: Option<Instant>,
    may_find_more: bool,
}

impl ApiServers {
    /// `None` while the evidence cannot be seen.
    pub(super) fn count(&mut self, want: usize, view: &ClusterView) -> Option<usize> {
        self.may_find_more = false;
        let count = if want > 1 { self.look(want, view).ok() } else { Some(1) };
        if count.is_none() {
            *self = Self::default();
        }
        count
    }

    /// Whether a count that falls short may only be waiting for the next renewals.
    pub(super) fn may_find_more(&self) -> bool {
        self.may_find_more
    }

    fn look(&mut self, want: usize, view: &ClusterView) -> Result<usize, NotSynced> {
        let visible = |feed: &&Store| feed.objects().next().is_some();
        for label in POD_LABELS {
            if let Some(pods) = view
                .get_or_watch(Resource::v1(POD).in_namespace("kube-system").with_labels(label))?
                .filter(visible)
            {
                return Ok(pods
                    .objects()
                    .filter(|pod| pod.true_condition("Ready").is_some() && !pod.is_terminating())
                    .count());
            }
        }
        let leases = Resource::v1(("coordination.k8s.io", "Lease"))
            .in_namespace("kube-system")
            .with_labels(LEASE_LABEL);
        if let Some(leases) = view.get_or_watch(leases)?.filter(visible) {
            let alive = self.renewed(leases);
            let is_early = self.watched_since.get_or_insert_with(Instant::now).elapsed() < SILENCE;
            self.may_find_more = is_early && (alive + 1..=leases.objects().count()).contains(&want);
            return Ok(alive.max(1));
        }
        let slices = view.get_or_watch(
            Resource::v1(("discovery.k8s.io", "EndpointSlice")).in_namespace("default").named("kubernetes"),
        )?;
        let endpoints =
            slices.into_iter().flat_map(Store::objects).flat_map(|slice| slice["endpoints"].items());
        // The one that answers is alive, whatever is listed.
        Ok(endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false).count().max(1))
    }

    fn renewed(&mut self, leases: &Store) -> usize {
        let mut alive = 0;
        for lease in leases.objects() {
            let time = lease["spec"]["renewTime"].text();
            let is_new = self.watched_since.map(|_| Instant::now());
            let (known, advanced) =
                self.leases.entry(lease.name().into()).or_insert_with(|| (time.into(), is_new));
            if known != time {
                (*known, *advanced) = (time.into(), Some(Instant::now()));
            }
            alive += usize::from(advanced.is_some_and(|at| at.elapsed() < SILENCE));
        }
        alive
    }
}
