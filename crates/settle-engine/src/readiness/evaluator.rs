//! Evaluates one cached object together with the objects around it.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    GroupKind, Json, ObjectId, admission, kinds, simulated_nodes, timestamps,
    verdict::{self, Context, Rules, State, Verdict},
};
use settle_kube::{
    Resource,
    cache::{CachedObject, Key, StoreId, StoreUpdate},
};

use super::{
    context,
    heartbeats::{Heartbeat, Heartbeats},
    pods::Pods,
    services,
    workloads::{DEFAULT_MIN_UPTIME, Excused, PodCheck},
};
use crate::{
    options::{ReadinessPolicy, RunMode},
    view::{ClusterView, Dependency, NotSynced, ViewUpdate},
    webhooks::{ProbeOptions, Prober},
};

/// How long `--strict` gives one of Kubernetes' own controllers to write a first status. The slowest is the autoscaler,
/// which looks every 15 seconds.
const BUILT_IN_CONTROLLER_GRACE: Duration = Duration::from_secs(20);

/// The view of the cluster, with everything else that it takes to give a verdict on an object in it.
pub(crate) struct Evaluator {
    pub(crate) view: ClusterView,
    pub(crate) prober: Prober,
    rules: Rules,
    is_strict: bool,
    min_uptime: Duration,
    /// The run can wait, as opposed to looking only once.
    can_wait: bool,
    pods: Pods,
    heartbeats: Heartbeats,
}

impl Evaluator {
    pub(crate) fn new(view: ClusterView, policy: &ReadinessPolicy, mode: RunMode) -> Self {
        let resolve = |word: &str| view.discovery.resolve(word).map(|resource| resource.kind.to_string());
        Self {
            rules: policy.rules_with_waivers(resolve),
            prober: Prober::new(policy.skipped_webhooks.clone()),
            is_strict: policy.strict,
            min_uptime: policy.min_uptime.unwrap_or(DEFAULT_MIN_UPTIME),
            can_wait: !matches!(mode, RunMode::Status | RunMode::Monitor),
            pods: Pods::default(),
            heartbeats: Heartbeats::default(),
            view,
        }
    }

    /// Takes a batch of updates from the watches into the view, and notes what they show of pods and kubelets.
    pub(crate) fn apply(&mut self, updates: Vec<(StoreId, StoreUpdate)>) -> ViewUpdate {
        let mut update = self.view.apply(updates);
        for event in &update.events {
            let store = &self.view.stores[event.store];
            if store.query().resource.kind.pair() == kinds::POD {
                let owners = self.pods.update(event.store, store, event.key.as_ref(), self.view.now());
                update.changed.extend(owners.into_iter().map(Dependency::Pods));
                // Verdicts go by the summary, so the pod itself is seldom read again.
                if let Some(key) = &event.key {
                    self.view.stores.compact(event.store, key);
                }
            } else if Heartbeats::are_in(store) {
                let nodes = self.heartbeats.update(store, event.key.as_ref(), &self.view.environment);
                update.changed.extend(nodes.into_iter().map(Dependency::Heartbeat));
            }
        }
        update
    }

    /// Returns true if an update ends a break in a watch, during which an object changed. Leases do not count, since they
    /// change all the time and only their latest renewal matters.
    pub(crate) fn has_missed_changes(&self, update: &ViewUpdate) -> bool {
        let listed = update.events.iter().filter(|event| event.key.is_none());
        let mut stores = listed.map(|event| &self.view.stores[event.store]);
        stores.any(|store| store.is_synced() && store.has_missed_changes() && !Heartbeats::are_in(store))
    }

    /// Returns what time alone has changed for verdicts that pass, which no tick looks at again.
    pub(crate) fn on_tick(&mut self) -> ViewUpdate {
        let expired = self.heartbeats.take_expired(self.view.now());
        ViewUpdate::of(expired.into_iter().map(Dependency::Heartbeat))
    }

    /// Starts to watch the nodes' leases, so that their list does not delay the first verdict on a node.
    pub(crate) fn watch_heartbeats(&mut self) {
        self.view.stores.watch(Heartbeats::query());
    }

    /// Returns true if the caller must read the API server's uptime, and pass it to [`Self::on_uptime`].
    pub(crate) fn take_uptime_request(&mut self) -> bool {
        self.heartbeats.take_uptime_request()
    }

    pub(crate) fn on_uptime(&mut self, uptime: Option<Duration>) -> ViewUpdate {
        self.heartbeats.on_uptime(uptime, self.view.now());
        ViewUpdate::of([Dependency::ServerStart])
    }

    /// Returns the verdict on an object's last known state, even if the object has been deleted.
    ///
    /// A verdict needs a live watch. This returns `None` while the object's store is not synced, or while anything else
    /// that the verdict depends on cannot be seen.
    pub(crate) fn evaluate(&self, store: StoreId, key: &Key, probes: ProbeOptions<'_>) -> Option<Verdict> {
        self.evaluate_entry(store, key, probes, Excused::WaivedNodes).ok()
    }

    /// Does the same as [`Self::evaluate`] for a part of the cluster itself. A DaemonSet's pods on dead nodes do not count.
    pub(crate) fn evaluate_for_cluster(&self, store: StoreId, key: &Key) -> Option<Verdict> {
        self.evaluate_entry(store, key, ProbeOptions::default(), Excused::WaivedAndDeadNodes).ok()
    }

    /// Returns the verdict on an object by itself, without reading any other, and with every grace period over.
    pub(crate) fn evaluate_alone(&self, object: &Value) -> Verdict {
        verdict::evaluate(object, &Context { age: Some(Duration::MAX), ..Context::default() }, &self.rules)
    }

    /// Returns the verdict on the controller of `object`, if it has one that is of a built-in kind and can be seen.
    pub(crate) fn evaluate_controller(&self, object: &Value) -> Result<Option<Verdict>, NotSynced> {
        let Some(reference) = object.controller() else { return Ok(None) };
        let kind = GroupKind::of(reference);
        if !kinds::is_built_in(&kind) {
            return Ok(None);
        }
        let query =
            Resource::v1(kind.pair()).in_namespace(object.namespace()).named(reference["name"].text());
        let controller = self.view.get_or_watch(query)?.and_then(|store| store.objects().next());
        Ok(controller.map(|controller| self.evaluate_alone(controller)))
    }

    /// Returns true if the user has chosen not to wait for this object.
    pub(crate) fn waives(&self, object: &Value) -> bool {
        self.rules.waives(&GroupKind::of(object), object)
    }

    /// Does the same as [`Self::waives`] for something of which only the id is known.
    pub(crate) fn waives_by_name(&self, id: &ObjectId) -> bool {
        self.rules.waives_by_name(id)
    }

    fn evaluate_entry(
        &self,
        store_id: StoreId,
        (namespace, name): &Key,
        probes: ProbeOptions<'_>,
        excused: Excused,
    ) -> Result<Verdict, NotSynced> {
        let store = &self.view.stores[store_id];
        let entry = store.entry(namespace, name).filter(|_| store.is_synced()).ok_or(NotSynced)?;
        let resource = &store.query().resource;
        let object = &entry.object;
        let age = self.age(entry);
        let context = Context { age: Some(age), ..context::look_up(&self.view, resource, object)? };
        let verdict = verdict::evaluate(object, &context, &self.rules);

        if simulated_nodes::is_call_to_simulated_pod(&verdict.reason) {
            return Ok(Verdict::failed("a pod serves it, and simulated nodes run no containers"));
        }
        if admission::is_configuration(&resource.kind) && verdict.state == State::Ready && !entry.is_deleted {
            return self.prober.evaluate(&self.view, object, probes);
        }
        let status_may_still_come = kinds::is_built_in(&resource.kind) && age < BUILT_IN_CONTROLLER_GRACE;
        if self.is_strict && verdict.fails_strict() && status_may_still_come {
            return Ok(Verdict::pending(verdict.reason));
        }
        match resource.kind.pair() {
            kinds::NODE => return self.allow_for_heartbeat(object, verdict),
            kinds::SERVICE => {
                return services::allow_for_endpoints(&self.view, &self.pods, object, verdict, self.can_wait);
            }
            _ => {}
        }
        let pod_check = PodCheck {
            view: &self.view,
            rules: &self.rules,
            pods: &self.pods,
            heartbeats: &self.heartbeats,
            min_uptime: self.min_uptime,
            can_wait: self.can_wait,
            excused,
        };
        pod_check.apply(store_id, entry, verdict)
    }

    /// Turns the verdict on a node that is ready by its status into a pending one, unless its kubelet is alive.
    fn allow_for_heartbeat(&self, node: &Value, verdict: Verdict) -> Result<Verdict, NotSynced> {
        let heartbeat =
            self.heartbeats.of(node.name(), timestamps::last_change(node), self.can_wait, &self.view);
        if verdict.state != State::Ready {
            return Ok(verdict);
        }
        Ok(match heartbeat? {
            Heartbeat::Live => verdict,
            Heartbeat::Hidden => {
                Verdict::ready(format!("{}; this user may not read its lease", verdict.reason))
            }
            Heartbeat::Missing => {
                Verdict::pending("has no lease, so nothing shows that its kubelet is alive")
            }
            Heartbeat::Expired => Verdict::pending("its lease has expired, so its status is out of date"),
            Heartbeat::Postdated => {
                Verdict::pending("its clock is ahead, so it must be seen to renew its lease")
            }
            Heartbeat::Unconfirmed => {
                Verdict::pending("has not confirmed its status since the API server started")
            }
        })
    }

    /// Returns how long the object has had its present spec, by our own clock or by its timestamps if they show more.
    fn age(&self, entry: &CachedObject) -> Duration {
        let server_time = self.view.environment.server_time;
        let by_timestamps =
            timestamps::last_change(&entry.object).map(|time| timestamps::age(time, server_time));
        by_timestamps.unwrap_or_default().max(self.view.now() - entry.first_seen)
    }
}
