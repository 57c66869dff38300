//! Counts the API servers that are alive, from the best evidence that this user can see.
//!
//! In order, that evidence is their static pods, their identity leases, and the endpoints of the `kubernetes` Service.

use std::{collections::HashMap, time::Duration};

use serde_json::Value;
use settle_core::{Json, endpoints, kinds};
use settle_kube::{ListQuery, Resource, cache::Store};
use tokio::time::Instant;

use crate::view::{ClusterView, NotSynced};

/// The label of an API server's pod under kubeadm, and under kOps and Talos.
const POD_LABELS: [&str; 2] = ["component=kube-apiserver", "k8s-app=kube-apiserver"];
const LEASE_LABEL: &str = "apiserver.kubernetes.io/identity=kube-apiserver";
/// An API server counts as alive for this long after it was seen to renew its lease. It renews every ten seconds, and
/// the lease outlives it by an hour, so the existence of a lease proves nothing.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(15);

/// What has been seen of one API server's lease.
struct Renewal {
    /// Its `renewTime`, which is by that server's clock and so is only compared with itself.
    renew_time: String,
    /// When `renewTime` was last seen to advance.
    seen_at: Option<Instant>,
}

/// Counts API servers, and remembers when each was last seen to renew its lease.
#[derive(Default)]
pub(super) struct ApiServers {
    renewals: HashMap<String, Renewal>,
    /// Since when the leases have been watched without a break.
    watched_since: Option<Instant>,
    may_find_more: bool,
}

impl ApiServers {
    /// Returns how many API servers are alive. If only one is wanted, the one that answers is enough.
    pub(super) fn count(&mut self, wanted: usize, view: &ClusterView) -> Result<usize, NotSynced> {
        self.may_find_more = false;
        if wanted <= 1 {
            return Ok(1);
        }
        let count = self.count_by_best_evidence(wanted, view);
        if count.is_err() {
            // Renewals may be missed while a watch is down, so start again.
            *self = Self::default();
        }
        count
    }

    /// Returns true if the latest count may fall short only because some leases have not been seen to renew yet.
    pub(super) fn may_find_more(&self) -> bool {
        self.may_find_more
    }

    fn count_by_best_evidence(&mut self, wanted: usize, view: &ClusterView) -> Result<usize, NotSynced> {
        let in_kube_system = |kind, label| Resource::v1(kind).in_namespace("kube-system").with_labels(label);
        for label in POD_LABELS {
            let pods = visible_objects(view, in_kube_system(kinds::POD, label))?;
            if !pods.is_empty() {
                return Ok(pods
                    .iter()
                    .filter(|pod| pod.true_condition("Ready").is_some() && !pod.is_terminating())
                    .count());
            }
        }

        // From here on the count is at least one, because the server that answers is alive whatever is listed.
        let leases = visible_objects(view, in_kube_system(kinds::LEASE, LEASE_LABEL))?;
        if !leases.is_empty() {
            let alive = leases.iter().filter(|lease| self.is_being_renewed(lease, view.now())).count();
            let watched_for = view.now() - *self.watched_since.get_or_insert(view.now());
            self.may_find_more = watched_for < RENEWAL_TIMEOUT && alive < wanted && wanted <= leases.len();
            return Ok(alive.max(1));
        }

        let slices = visible_objects(
            view,
            Resource::v1(kinds::ENDPOINT_SLICE).in_namespace("default").named("kubernetes"),
        )?;
        Ok(slices.into_iter().flat_map(endpoints::ready).count().max(1))
    }

    fn is_being_renewed(&mut self, lease: &Value, now: Instant) -> bool {
        let renew_time = lease["spec"]["renewTime"].text();
        // A lease that appears while we watch has just been renewed. One from the first list may be an hour old.
        let seen_at = self.watched_since.map(|_| now);
        let renewal = self
            .renewals
            .entry(lease.name().into())
            .or_insert_with(|| Renewal { renew_time: renew_time.into(), seen_at });
        if renewal.renew_time != renew_time {
            *renewal = Renewal { renew_time: renew_time.into(), seen_at: Some(now) };
        }
        renewal.seen_at.is_some_and(|at| now - at < RENEWAL_TIMEOUT)
    }
}

/// Returns the objects of a query, or none if this user may not list them.
fn visible_objects(view: &ClusterView, query: ListQuery) -> Result<Vec<&Value>, NotSynced> {
    Ok(view.get_or_watch(query)?.into_iter().flat_map(Store::objects).collect())
}
