//! Follows the nodes' leases, which show whether the kubelet that wrote a status still stands behind it.
//!
//! The status of a node or a pod stays as it is when its kubelet dies, and comes back as it once was when etcd is
//! restored. So a status counts only while its node's lease is live. If the status is older than the API server's latest
//! start, the kubelet must also have been heard from since.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use settle_core::{Json, kinds, timestamps};
use settle_kube::{
    ListQuery, Resource,
    cache::{Key, Store},
};
use tokio::time::Instant;

use crate::view::{ClusterView, Dependency, Environment, NotSynced};

const LEASE_NAMESPACE: &str = "kube-node-lease";
/// The length of a lease that does not give one. It is the kubelet's default.
const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(40);
/// For how long the start of an API server casts doubt on older statuses. After that, a live lease is a newer one.
const RESTART_SHADOW: Duration = Duration::from_secs(60);
/// How long a kubelet that has renewed its lease is given to correct the statuses of its node and its pods.
const STATUS_SYNC_TIME: Duration = Duration::from_secs(5);

/// Says whether a node's kubelet stands behind a status.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Heartbeat {
    Live,
    /// This user may not list the leases.
    Hidden,
    Missing,
    Expired,
    /// Its lease is dated far in the future, and has yet to be seen renewed.
    Postdated,
    /// The status is from before the API server started, and the kubelet has not had its chance to correct it.
    Unconfirmed,
}

/// A moment in the past, of which the age was known at another moment.
#[derive(Clone, Copy)]
struct Past {
    age: Duration,
    known_at: Instant,
}

impl Past {
    fn age(self, now: Instant) -> Duration {
        self.age.saturating_add(now - self.known_at)
    }
}

struct Lease {
    renew_time: Option<Timestamp>,
    duration: Duration,
    latest_renewal: Past,
    previous_renewal: Option<Past>,
    is_postdated: bool,
    /// Whether it was live when its readers were last told of it.
    was_live: bool,
}

impl Lease {
    fn is_live(&self, now: Instant) -> bool {
        self.latest_renewal.age(now) < self.duration
    }
}

/// What is known of when the API server started. It is asked again after each break in the watch on the leases.
#[derive(Default)]
enum ServerStart {
    #[default]
    Unknown,
    Wanted,
    Asked,
    /// This holds `None` if this user may not read it.
    Answered(Option<Past>),
}

#[derive(Default)]
pub(super) struct Heartbeats {
    leases: HashMap<String, Lease>,
    server_start: ServerStart,
}

impl Heartbeats {
    pub(super) fn query() -> ListQuery {
        Resource::v1(kinds::LEASE).in_namespace(LEASE_NAMESPACE)
    }

    /// Returns true for the store of [`Self::query`].
    pub(super) fn are_in(store: &Store) -> bool {
        store.query().namespace == LEASE_NAMESPACE && *store.query() == Self::query()
    }

    /// Takes in a change to one lease, or with no key to the whole store. Returns the nodes whose heartbeats have changed.
    pub(super) fn update(
        &mut self,
        store: &Store,
        key: Option<&Key>,
        environment: &Environment,
    ) -> Vec<String> {
        if let Some((namespace, name)) = key {
            let is_news = self.update_lease(name, store.get(namespace, name), true, environment);
            return Vec::from_iter(is_news.then(|| name.clone()));
        }
        if !store.is_synced() {
            self.server_start = ServerStart::Unknown;
        } else if matches!(self.server_start, ServerStart::Unknown) {
            self.server_start = ServerStart::Wanted;
        }
        for (namespace, name) in store.keys() {
            self.update_lease(name, store.get(namespace, name), false, environment);
        }
        // Every reader depends on the store's sync state too.
        Vec::new()
    }

    /// Returns the nodes whose leases have run out since the last call.
    pub(super) fn take_expired(&mut self, now: Instant) -> Vec<String> {
        let mut expired = Vec::new();
        for (node, lease) in self.leases.iter_mut().filter(|(_, lease)| lease.was_live && !lease.is_live(now))
        {
            lease.was_live = false;
            expired.push(node.clone());
        }
        expired
    }

    /// Returns true if the caller must read the API server's uptime, and pass it to [`Self::on_uptime`].
    pub(super) fn take_uptime_request(&mut self) -> bool {
        let is_wanted = matches!(self.server_start, ServerStart::Wanted);
        if is_wanted {
            self.server_start = ServerStart::Asked;
        }
        is_wanted
    }

    pub(super) fn on_uptime(&mut self, uptime: Option<Duration>, now: Instant) {
        if matches!(self.server_start, ServerStart::Asked) {
            self.server_start = ServerStart::Answered(uptime.map(|age| Past { age, known_at: now }));
        }
    }

    /// Returns whether the kubelet of `node` stands behind a status that last changed at `status_time`. A run that only
    /// looks once cannot wait for the kubelet to correct a status, and passes `can_wait` as false.
    pub(super) fn of(
        &self,
        node: &str,
        status_time: Option<Timestamp>,
        can_wait: bool,
        view: &ClusterView,
    ) -> Result<Heartbeat, NotSynced> {
        view.record_read(Dependency::Heartbeat(node.into()));
        view.record_read(Dependency::ServerStart);
        if view.watch_quietly(Self::query())?.is_none() {
            return Ok(Heartbeat::Hidden);
        }
        let ServerStart::Answered(server_start) = self.server_start else { return Err(NotSynced) };
        let Environment { now, server_time, .. } = view.environment;
        let Some(lease) = self.leases.get(node) else { return Ok(Heartbeat::Missing) };
        if !lease.is_live(now) {
            return Ok(Heartbeat::Expired);
        }
        if lease.is_postdated && can_wait {
            return Ok(Heartbeat::Postdated);
        }

        let uptime = server_start.map_or(RESTART_SHADOW, |start| start.age(now));
        let is_new_status = status_time.is_some_and(|time| timestamps::age(time, server_time) < uptime);
        if uptime >= RESTART_SHADOW || is_new_status || view.has_simulated_nodes {
            return Ok(Heartbeat::Live);
        }
        let sync_time = if can_wait { STATUS_SYNC_TIME } else { Duration::ZERO };
        let mut renewals = lease.previous_renewal.into_iter().chain([lease.latest_renewal]);
        let is_confirmed = renewals.any(|renewal| (sync_time..uptime).contains(&renewal.age(now)));
        Ok(if is_confirmed { Heartbeat::Live } else { Heartbeat::Unconfirmed })
    }

    /// Returns true if the lease has come, gone, or come back to life.
    fn update_lease(
        &mut self,
        node: &str,
        lease: Option<&Value>,
        is_witnessed: bool,
        environment: &Environment,
    ) -> bool {
        let Some(lease) = lease else { return self.leases.remove(node).is_some() };
        let renew_time = lease["spec"]["renewTime"].time();
        let earlier = self.leases.get(node);
        if earlier.is_some_and(|earlier| earlier.renew_time == renew_time) {
            return false;
        }
        // A renewal that is seen to happen is timed by our own clock, so a node whose clock is wrong still counts.
        let has_advanced = earlier.is_some_and(|earlier| earlier.renew_time < renew_time);
        let age = if is_witnessed && has_advanced {
            Duration::ZERO
        } else {
            age_by_timestamps(lease, environment.server_time)
        };
        let duration = lease["spec"]["leaseDurationSeconds"]
            .as_u64()
            .map_or(DEFAULT_LEASE_DURATION, Duration::from_secs);
        let is_ahead =
            renew_time.is_some_and(|time| timestamps::age(environment.server_time, time) > duration);
        let is_postdated = is_ahead && !has_advanced;
        let was_live = age < duration;
        let is_news = earlier.is_none_or(|earlier| earlier.was_live != was_live);
        let previous_renewal = earlier.filter(|_| has_advanced).map(|earlier| earlier.latest_renewal);
        let latest_renewal = Past { age, known_at: environment.now };
        self.leases.insert(
            node.into(),
            Lease { renew_time, duration, latest_renewal, previous_renewal, is_postdated, was_live },
        );
        is_news
    }
}

/// Returns how long ago a lease was renewed. Its node's clock may be ahead, so the server's time of the write counts too.
fn age_by_timestamps(lease: &Value, now: Timestamp) -> Duration {
    let Some(renewed) = lease["spec"]["renewTime"].time() else { return Duration::MAX };
    let since_write = timestamps::last_change(lease).map(|time| timestamps::age(time, now));
    Duration::try_from(now.duration_since(renewed)).unwrap_or_default().max(since_write.unwrap_or_default())
}
