//! The cluster as a run sees it, and verdicts that take the surroundings into account.

mod restarts;
mod scene;
mod webhooks;

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use settle_core::{
    GroupKind, Json, ObjectId, Result,
    admission::{self, MUTATING, VALIDATING},
    event::Reporter,
    kinds::{self, CLAIM, CRD, DAEMON_SET, NODE, POD},
    pod_spec, selector,
    simulated_nodes::NO_CONTAINERS,
    timestamps,
    verdict::{self, Context, Rules, State, StatusContract, Verdict},
};
use settle_kube::{
    Client, Discovery, ListQuery, Resource,
    cache::{Cache, CacheEvent, Key, Store, StoreId, SyncState},
    retry::Backoff,
};
use tokio::task::JoinSet;

pub(super) use self::webhooks::{ProbeOptions, WebhookHealth};
use self::{
    restarts::Restarts,
    webhooks::{ENDPOINT_SLICE, Prober},
};
use super::holdings::ProbeOwner;
use crate::readiness::ReadinessPolicy;

const STORAGE_CLASS: (&str, &str) = ("storage.k8s.io", "StorageClass");
/// The kinds that verdicts on other objects read.
const SURROUNDINGS: [(&str, &str); 9] =
    [POD, NODE, CRD, STORAGE_CLASS, kinds::SERVICE, kinds::NAMESPACE, ENDPOINT_SLICE, MUTATING, VALIDATING];
/// Beyond this many workloads, their pods are watched by namespace rather than by selector.
const POD_SELECTORS: usize = 16;
/// How long `--strict` gives one of Kubernetes' own controllers. The autoscaler looks every 15 seconds.
const SLOWEST_CONTROLLER: Duration = Duration::from_secs(20);
/// The pods of a larger workload are not watched for restarts.
const MAX_WATCHED_PODS: i64 = 200;

pub(super) struct ClusterView {
    pub(super) client: Client,
    pub(super) discovery: Discovery,
    pub(super) cache: Cache,
    pub(super) reporter: Reporter,
    began: Timestamp,
    rules: Rules,
    pub(super) is_strict: bool,
    pub(super) waived: Vec<(String, String)>,
    skipped_webhooks: Vec<String>,
    trials: Prober,
    restarts: Restarts,
    pod_selectors: Mutex<HashSet<ListQuery>>,
    rediscovery: JoinSet<Result<Discovery>>,
    rediscovery_backoff: Option<Backoff>,
}

/// What has changed in the view.
#[derive(Default)]
pub(super) struct ViewUpdate {
    pub(super) changes: Vec<CacheEvent>,
    /// Something changed that verdicts on other objects read.
    pub(super) surroundings: bool,
    pub(super) discovery: bool,
}

/// A feed that a verdict depends on has nothing to say right now.
pub(super) struct NotSynced;

/// Where an object lives, which is known once its kind is served.
pub(super) struct WatchedResource {
    pub(super) resource: Resource,
    pub(super) feed: StoreId,
}

impl ClusterView {
    pub(super) fn new(
        client: &Client,
        discovery: Discovery,
        criteria: &ReadinessPolicy,
        twins: Arc<ProbeOwner>,
        reporter: &Reporter,
    ) -> Self {
        let rules = criteria.rules(|word| discovery.resolve(word).map(|resource| resource.kind.to_string()));
        Self {
            client: client.clone(),
            discovery,
            cache: Cache::new(client),
            reporter: reporter.clone(),
            began: client.now(),
            rules,
            is_strict: criteria.strict,
            waived: criteria.waived.clone(),
            skipped_webhooks: criteria.skipped_webhooks.clone(),
            trials: Prober::new(twins),
            restarts: Restarts::default(),
            pod_selectors: Mutex::default(),
            rediscovery: JoinSet::new(),
            rediscovery_backoff: None,
        }
    }

    /// Waits until something changes, and takes in at most `most` updates. Safe to cancel.
    pub(super) async fn news(&mut self, most: usize) -> ViewUpdate {
        tokio::select! {
            changes = self.cache.changed_by(most) => {
                let kind = |change: &CacheEvent| self.cache[change.store].query().resource.kind.pair();
                for change in changes.iter().filter(|change| kind(change) == POD) {
                    self.restarts.update(&self.cache[change.store], change.key.as_ref());
                }
                let surroundings = changes.iter().any(|change| SURROUNDINGS.contains(&kind(change)));
                ViewUpdate { changes, surroundings, discovery: false }
            }
            () = self.trials.answered.notified() => ViewUpdate { surroundings: true, ..ViewUpdate::default() },
            // If it failed, the kinds stay missing and are asked for again.
            Some(Ok(Ok(discovery))) = self.rediscovery.join_next() => {
                self.discovery = discovery;
                ViewUpdate { discovery: true, ..ViewUpdate::default() }
            }
        }
    }

    /// Asks again which kinds are served, less often each time.
    pub(super) fn rediscover(&mut self) {
        if self.rediscovery.is_empty() {
            let pause = self.rediscovery_backoff.as_mut().map(Backoff::pause).unwrap_or_default();
            self.rediscovery_backoff.get_or_insert_default();
            let client = self.client.clone();
            self.rediscovery.spawn(async move {
                tokio::time::sleep(pause).await;
                Discovery::fetch(&client).await
            });
        }
    }

    /// A kind is about to appear, so it is worth asking often again.
    pub(super) fn expect_new_kind(&mut self) {
        self.rediscovery_backoff = None;
    }

    /// The verdict on an object's last known state. `None` while it or its surroundings cannot be seen.
    pub(super) fn evaluate(&self, feed: StoreId, key: &Key) -> Option<Verdict> {
        self.evaluate_with(feed, key, ProbeOptions::default())
    }

    /// The same, with a say in how webhooks are tried.
    pub(super) fn evaluate_with(
        &self,
        feed: StoreId,
        (namespace, name): &Key,
        inquiry: ProbeOptions<'_>,
    ) -> Option<Verdict> {
        let feed = Some(&self.cache[feed]).filter(|feed| feed.is_synced())?;
        let (entry, now) = (feed.entry(namespace, name)?, self.client.now());
        let object = &entry.object;
        let stored_age =
            timestamps::last_change(object).map(|time| timestamps::age(time, now)).unwrap_or_default();
        let context = Context {
            age: Some(entry.since.elapsed().max(stored_age)),
            ..self.context(&feed.query().resource, object).ok()?
        };
        let verdict = verdict::evaluate(object, &context, &self.rules);
        if verdict.reason.contains(NO_CONTAINERS) {
            return Some(Verdict::failed("a pod serves it, and simulated nodes run no containers"));
        }
        if admission::is_configuration(&feed.query().resource.kind)
            && verdict.state == State::Ready
            && !entry.is_deleted
        {
            return self.evaluate_webhooks(object, inquiry).ok();
        }
        let is_young =
            context.age < Some(SLOWEST_CONTROLLER) && kinds::is_built_in(&feed.query().resource.kind);
        if self.is_strict && is_young && verdict.fails_strict() {
            return Some(Verdict::pending(verdict.reason));
        }
        let restarted =
            self.restarts.holding(&ObjectId::of(object), now).filter(|_| verdict.state == State::Ready);
        let sees_pods = !keeps_pods(object) || self.pod_feed(object).is_ok();
        (sees_pods || !verdict.state.passes()).then(|| restarted.map_or(verdict, Verdict::pending))
    }

    /// The verdict on the built-in controller of `object`, if it has one that can be seen.
    pub(super) fn evaluate_owner(&self, object: &Value) -> Result<Option<Verdict>, NotSynced> {
        let Some(owner) = object.controller().filter(|owner| kinds::is_built_in(&GroupKind::of(owner)))
        else {
            return Ok(None);
        };
        let name = owner["name"].text();
        let feed = self.get_or_watch(
            Resource::v1(GroupKind::of(owner).pair()).in_namespace(object.namespace()).named(name),
        )?;
        Ok(feed
            .and_then(|feed| feed.objects().next())
            .map(|owner| verdict::evaluate(owner, &Context::default(), &self.rules)))
    }

    pub(super) fn waives(&self, object: &Value) -> bool {
        self.rules.waives(&GroupKind::of(object), object)
    }

    /// Whether this kind's verdict reads other objects than its own.
    pub(super) fn reads_surroundings(kind: &GroupKind) -> bool {
        !kinds::is_built_in(kind)
            || admission::is_configuration(kind)
            || matches!(kind.pair(), ("apps", _) | CLAIM | ("", "ReplicationController"))
    }

    fn context(&self, resource: &Resource, object: &Value) -> Result<Context, NotSynced> {
        let mut context = Context::default();
        match resource.kind.pair() {
            DAEMON_SET if object["status"]["desiredNumberScheduled"].int() == 0 => {
                context.has_nodes = self
                    .get_or_watch(ListQuery::nodes_in_brief())?
                    .map(|nodes| nodes.objects().any(has_joined));
            }
            CLAIM if object["status"]["phase"] == "Pending" => {
                context.awaits_consumer = self.awaits_consumer(object)?
            }
            _ if !kinds::is_built_in(&resource.kind) => {
                let name = format!("{}.{}", resource.plural, resource.kind.group);
                let definitions = self.get_or_watch(Resource::v1(CRD).in_namespace("").named(&name))?;
                context.status_contract = definitions
                    .and_then(|feed| feed.get("", &name))
                    .map(|crd| StatusContract::of(crd, &resource.version));
            }
            _ => {}
        }
        Ok(context)
    }

    fn awaits_consumer(&self, claim: &Value) -> Result<Option<bool>, NotSynced> {
        let Some(classes) = self.get_or_watch(Resource::v1(STORAGE_CLASS).in_namespace(""))? else {
            return Ok(None);
        };
        let class = classes.get("", claim["spec"]["storageClassName"].text());
        if !class.is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer") {
            return Ok(Some(false));
        }
        let mounts = |pod: &Value| pod_spec::claims(pod).any(|name| name == claim.name());
        Ok(self
            .get_or_watch(Resource::v1(POD).in_namespace(claim.namespace()))?
            .map(|pods| !pods.objects().any(mounts)))
    }

    /// A feed that holds the pods which `object` selects, and maybe others.
    fn pod_feed(&self, object: &Value) -> Result<Option<&Store>, NotSynced> {
        let Some(selector) = selector::of_pods(object) else { return Ok(None) };
        let wide = Resource::v1(POD).in_namespace(object.namespace());
        let narrow = wide.clone().with_labels(selector::to_query(&selector));
        let mut selectors = self.pod_selectors.lock();
        if selectors.len() < POD_SELECTORS {
            selectors.insert(narrow.clone());
        }
        self.get_or_watch(if selectors.contains(&narrow) { narrow } else { wide })
    }

    /// `None` if this user may not see it, which leaves the verdict to do without.
    pub(super) fn get_or_watch(&self, scope: ListQuery) -> Result<Option<&Store>, NotSynced> {
        let feed = self.cache.peek(scope).ok_or(NotSynced)?;
        match feed.sync_state() {
            SyncState::Synced => Ok(Some(feed)),
            SyncState::Refused(_) => Ok(None),
            SyncState::Loading | SyncState::Lost(_) => Err(NotSynced),
        }
    }
}

/// Whether this is a built-in workload whose pods are worth watching for restarts.
fn keeps_pods(object: &Value) -> bool {
    let pods =
        object["spec"]["replicas"].as_i64().unwrap_or(object["status"]["desiredNumberScheduled"].int());
    matches!(GroupKind::of(object).pair(), ("apps", _) | ("", "ReplicationController"))
        && (1..=MAX_WATCHED_PODS).contains(&pods)
}

/// A new node is tainted until it is ready, and DaemonSets do not count it meanwhile.
fn has_joined(node: &Value) -> bool {
    !node["spec"]["taints"].items().iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
}
