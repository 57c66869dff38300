//! Evaluates one cached object together with the objects around it.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    GroupKind, Json, ObjectId, admission,
    kinds::{self, CLAIM, CRD, DAEMON_SET, POD},
    pod_spec, simulated_nodes, timestamps,
    verdict::{self, Context, Rules, State, StatusContract, Verdict},
};
use settle_kube::{
    ListQuery, Resource,
    cache::{CachedObject, Key, StoreId, StoreUpdate},
};

use super::restarts::Restarts;
use crate::{
    options::ReadinessPolicy,
    view::{ClusterView, Dependency, NotSynced, ViewUpdate},
    webhooks::{ProbeOptions, Prober},
};

const STORAGE_CLASS: (&str, &str) = ("storage.k8s.io", "StorageClass");
/// How long `--strict` gives one of Kubernetes' own controllers to write a first status. The slowest is the autoscaler,
/// which looks every 15 seconds.
const BUILT_IN_CONTROLLER_GRACE: Duration = Duration::from_secs(20);
/// The pods of a workload with more replicas than this are not watched for restarts.
const MAX_WATCHED_PODS: i64 = 200;

/// The view of the cluster, with everything else that it takes to give a verdict on an object in it.
pub(crate) struct Evaluator {
    pub(crate) view: ClusterView,
    pub(crate) prober: Prober,
    rules: Rules,
    is_strict: bool,
    restarts: Restarts,
}

impl Evaluator {
    pub(crate) fn new(view: ClusterView, policy: &ReadinessPolicy) -> Self {
        let resolve = |word: &str| view.discovery.resolve(word).map(|resource| resource.kind.to_string());
        Self {
            rules: policy.rules_with_waivers(resolve),
            prober: Prober::new(policy.skipped_webhooks.clone()),
            is_strict: policy.strict,
            restarts: Restarts::default(),
            view,
        }
    }

    /// Takes a batch of updates from the watches into the view, and notes the restarts that they show.
    pub(crate) fn apply(&mut self, updates: Vec<(StoreId, StoreUpdate)>) -> ViewUpdate {
        let mut update = self.view.apply(updates);
        for event in &update.events {
            let store = &self.view.stores[event.store];
            if store.query().resource.kind.pair() == POD {
                let owners = self.restarts.update(store, event.key.as_ref(), self.view.now());
                update.changed.extend(owners.into_iter().map(Dependency::Restarts));
            }
        }
        update
    }

    /// Returns the verdict on an object's last known state, even if the object has been deleted.
    ///
    /// A verdict needs a live watch. This returns `None` while the object's store is not synced, or while anything else
    /// that the verdict depends on cannot be seen.
    pub(crate) fn evaluate(
        &self,
        store: StoreId,
        (namespace, name): &Key,
        probes: ProbeOptions<'_>,
    ) -> Option<Verdict> {
        let store = &self.view.stores[store];
        if !store.is_synced() {
            return None;
        }
        self.evaluate_entry(&store.query().resource, store.entry(namespace, name)?, probes).ok()
    }

    /// Returns the verdict on an object by itself, without reading any other.
    pub(crate) fn evaluate_alone(&self, object: &Value) -> Verdict {
        verdict::evaluate(object, &Context::default(), &self.rules)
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

    fn evaluate_entry(
        &self,
        resource: &Resource,
        entry: &CachedObject,
        probes: ProbeOptions<'_>,
    ) -> Result<Verdict, NotSynced> {
        let object = &entry.object;
        let age = self.age(entry);
        let context = Context { age: Some(age), ..self.context(resource, object)? };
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
        self.allow_for_restarts(&resource.kind, object, verdict)
    }

    /// Turns a ready verdict into a pending one if a pod of the object has restarted lately.
    fn allow_for_restarts(
        &self,
        kind: &GroupKind,
        object: &Value,
        verdict: Verdict,
    ) -> Result<Verdict, NotSynced> {
        if has_pods_to_watch(kind, object) {
            // The watch starts while the workload is still pending, so that it does not delay the last verdict.
            let pods = self.view.watch_pods_of(object);
            if verdict.state.passes() {
                pods?;
            }
        }
        let may_have_pods = verdict::rests_on_nodes(kind) || !kinds::is_built_in(kind);
        if verdict.state != State::Ready || !may_have_pods {
            return Ok(verdict);
        }
        let id = ObjectId::of(object);
        let reason_to_wait = self.restarts.reason_to_wait(&id, &self.view.environment);
        self.view.record_read(Dependency::Restarts(id));
        Ok(reason_to_wait.map_or(verdict, Verdict::pending))
    }

    /// Returns how long the object has had its present spec, by our own clock or by its timestamps if they show more.
    fn age(&self, entry: &CachedObject) -> Duration {
        let server_time = self.view.environment.server_time;
        let by_timestamps =
            timestamps::last_change(&entry.object).map(|time| timestamps::age(time, server_time));
        by_timestamps.unwrap_or_default().max(self.view.now() - entry.first_seen)
    }

    /// Looks up the related objects that the rules for this kind need.
    fn context(&self, resource: &Resource, object: &Value) -> Result<Context, NotSynced> {
        let mut context = Context::default();
        match resource.kind.pair() {
            DAEMON_SET if object["status"]["desiredNumberScheduled"].int() == 0 => {
                let nodes = self.view.get_or_watch(ListQuery::nodes_in_brief())?;
                context.has_nodes = nodes.map(|nodes| nodes.objects().any(has_joined));
            }
            CLAIM if object["status"]["phase"] == "Pending" => {
                context.awaits_consumer = self.awaits_consumer(object)?;
            }
            _ if !kinds::is_built_in(&resource.kind) => {
                let name = format!("{}.{}", resource.plural, resource.kind.group);
                let definitions = self.view.get_or_watch(Resource::v1(CRD).in_namespace("").named(&name))?;
                let crd = definitions.and_then(|store| store.get("", &name));
                context.status_contract = crd.map(|crd| StatusContract::of(crd, &resource.version));
            }
            _ => {}
        }
        Ok(context)
    }

    /// Returns whether a claim stays unbound by design, because its class waits for a pod and no pod mounts it. The
    /// answer is `None` if this user may not see enough to tell.
    fn awaits_consumer(&self, claim: &Value) -> Result<Option<bool>, NotSynced> {
        let Some(classes) = self.view.get_or_watch(Resource::v1(STORAGE_CLASS).in_namespace(""))? else {
            return Ok(None);
        };
        let class = classes.get("", claim["spec"]["storageClassName"].text());
        if !class.is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer") {
            return Ok(Some(false));
        }
        let pods = self.view.get_or_watch(Resource::v1(POD).in_namespace(claim.namespace()))?;
        let mounts_it = |pod: &Value| pod_spec::claims(pod).any(|name| name == claim.name());
        Ok(pods.map(|pods| !pods.objects().any(mounts_it)))
    }
}

/// Returns true for a built-in workload that keeps pods running, and has few enough of them to watch.
fn has_pods_to_watch(kind: &GroupKind, object: &Value) -> bool {
    let pods =
        object["spec"]["replicas"].as_i64().unwrap_or(object["status"]["desiredNumberScheduled"].int());
    matches!(kind.pair(), ("apps", _) | ("", "ReplicationController"))
        && (1..=MAX_WATCHED_PODS).contains(&pods)
}

/// Returns true once DaemonSets count this node. A new node is tainted until it is ready, and they ignore it meanwhile.
fn has_joined(node: &Value) -> bool {
    !node["spec"]["taints"].items().iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
}
