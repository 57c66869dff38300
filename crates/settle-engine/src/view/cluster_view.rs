//! The cached objects, the served kinds and the time, as a run last saw them.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use settle_core::{
    Json,
    kinds::{ENDPOINT_SLICE, NAMESPACE, POD},
    selector,
};
use settle_kube::{
    Discovery, Health, ListQuery, Resource,
    cache::{CacheEvent, CachedObject, Key, Store, StoreId, StoreUpdate, Stores, SyncState},
    retry,
};
use tokio::time::Instant;

use super::{
    dependencies::Dependency,
    label_index::{Label, LabelIndex},
};
use crate::pacing::retry_pause;

/// The first workloads each get a watch on their own pods. Later ones share a watch on their namespace's pods.
const MAX_POD_SELECTORS: usize = 16;
/// The first namespaces are each watched by name. Later ones share a watch on all namespaces.
const MAX_NAMESPACE_WATCHES: usize = 4;

/// The time, and the health of the API server. The event loop reads these and passes them in with every input.
#[derive(Debug, Clone)]
pub(crate) struct Environment {
    pub(crate) now: Instant,
    /// The time by the API server's clock, which is the one that timestamps in objects agree with.
    pub(crate) server_time: Timestamp,
    pub(crate) health: Health,
}

/// Says what has just changed in the view.
#[derive(Default)]
pub(crate) struct ViewUpdate {
    pub(crate) events: Vec<CacheEvent>,
    /// Verdicts that read any of these must be evaluated again.
    pub(crate) changed: Vec<Dependency>,
    /// The cluster may serve other kinds than before.
    pub(crate) has_new_discovery: bool,
}

impl ViewUpdate {
    /// Returns an update in which only these have changed.
    pub(crate) fn of(changed: impl IntoIterator<Item = Dependency>) -> Self {
        Self { changed: changed.into_iter().collect(), ..Self::default() }
    }
}

/// A check needs a store whose list has not arrived or whose watch has broken, or a probe that has no result yet.
#[derive(Debug)]
pub(crate) struct NotSynced;

/// The objects of one store that a label selector matches.
pub(crate) struct Selection<'v> {
    pub(crate) store_id: StoreId,
    pub(crate) keys: Vec<&'v Key>,
    store: &'v Store,
}

impl<'v> Selection<'v> {
    pub(crate) fn entries(&self) -> impl Iterator<Item = &'v CachedObject> {
        self.keys.iter().filter_map(|(namespace, name)| self.store.entry(namespace, name))
    }

    pub(crate) fn objects(&self) -> Vec<&'v Value> {
        self.entries().map(|entry| &*entry.object).collect()
    }
}

/// Tracks the requests to discover again which kinds are served.
#[derive(Default)]
struct Rediscovery {
    is_wanted: bool,
    is_in_flight: bool,
    /// How often discovery has been repeated since a new kind was last expected.
    attempts: u32,
}

/// All that a run knows about the cluster. It changes only between checks, and never during one.
pub(crate) struct ClusterView {
    pub(crate) environment: Environment,
    pub(crate) discovery: Discovery,
    pub(crate) stores: Stores,
    /// Pods are only reported as running, so nothing that a pod would serve can work.
    pub(crate) has_simulated_nodes: bool,
    /// What has been read since the last call to [`Self::take_reads`].
    reads: RefCell<Vec<Dependency>>,
    pod_selectors: RefCell<HashSet<ListQuery>>,
    /// For each namespace that has been asked for, the store that holds its Namespace.
    namespace_stores: RefCell<HashMap<String, StoreId>>,
    /// There is one for each store of pods or EndpointSlices.
    label_indexes: HashMap<StoreId, LabelIndex>,
    rediscovery: Rediscovery,
}

impl ClusterView {
    pub(crate) fn new(
        environment: Environment,
        discovery: Discovery,
        stores: Stores,
        has_simulated_nodes: bool,
    ) -> Self {
        Self {
            environment,
            discovery,
            stores,
            has_simulated_nodes,
            reads: RefCell::default(),
            pod_selectors: RefCell::default(),
            namespace_stores: RefCell::default(),
            label_indexes: HashMap::new(),
            rediscovery: Rediscovery::default(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.environment.now
    }

    /// Takes in a batch of updates from the watches.
    pub(crate) fn apply(&mut self, updates: Vec<(StoreId, StoreUpdate)>) -> ViewUpdate {
        let events = self.stores.apply(updates, self.environment.now);
        let mut changed = Vec::new();
        for event in &events {
            changed.push(Dependency::Contents(event.store));
            changed.push(match &event.key {
                Some(key) => Dependency::Object(event.store, key.clone()),
                None => Dependency::SyncState(event.store),
            });
            let labels = self.update_label_index(event);
            changed.extend(labels.into_iter().map(|label| Dependency::Labelled(event.store, label)));
        }
        ViewUpdate { events, changed, has_new_discovery: false }
    }

    /// Returns the synced store for `query`, and asks for a watch if there is none yet. It returns `Ok(None)` if this
    /// user may not list those objects, and the caller must then do without them.
    pub(crate) fn get_or_watch(&self, query: ListQuery) -> Result<Option<&Store>, NotSynced> {
        let (id, store) = self.stores.request(query);
        self.record_read(Dependency::Contents(id));
        if_synced(store)
    }

    /// Does the same as [`Self::get_or_watch`] and also returns the store's id, but depends on none of its objects.
    pub(crate) fn watch_quietly(&self, query: ListQuery) -> Result<Option<(StoreId, &Store)>, NotSynced> {
        let (id, store) = self.stores.request(query);
        self.record_read(Dependency::SyncState(id));
        Ok(if_synced(store)?.map(|store| (id, store)))
    }

    /// Returns one of the objects of a query for a cluster-scoped kind, and depends on no other. It returns `Ok(None)`
    /// if the object does not exist, or if this user may not list it.
    pub(crate) fn get_one(&self, query: ListQuery, name: &str) -> Result<Option<&Value>, NotSynced> {
        self.read_one(self.stores.request(query).0, name)
    }

    /// Returns the Namespace of this name, as [`Self::get_one`] does.
    pub(crate) fn namespace(&self, name: &str) -> Result<Option<&Value>, NotSynced> {
        let mut stores = self.namespace_stores.borrow_mut();
        if !stores.contains_key(name) {
            let (id, _) = self.stores.request(namespace_query(name, stores.len()));
            stores.insert(name.into(), id);
        }
        self.read_one(stores[name], name)
    }

    /// Returns those of the pods or EndpointSlices of `query` that a `LabelSelector` matches, as [`Self::get_or_watch`]
    /// does. It depends on few others.
    pub(crate) fn select(
        &self,
        query: ListQuery,
        selector: &Value,
    ) -> Result<Option<Selection<'_>>, NotSynced> {
        let Some((store_id, store)) = self.watch_quietly(query)? else { return Ok(None) };
        let (keys, label) = self.label_indexes.get(&store_id).ok_or(NotSynced)?.select(selector);
        self.record_read(match label {
            Some(label) => Dependency::Labelled(store_id, label),
            None => Dependency::Contents(store_id),
        });
        Ok(Some(Selection { store_id, keys, store }))
    }

    /// Returns the pods which a workload or a Service selects.
    pub(crate) fn pods_of(&self, object: &Value) -> Result<Option<Selection<'_>>, NotSynced> {
        let Some(selector) = selector::of_pods(object) else { return Ok(None) };
        self.select(self.pod_query(object.namespace(), &selector), &selector)
    }

    /// Returns the id of the store that [`Self::pods_of`] selects from, without depending on any one pod.
    pub(crate) fn watch_pods_of(&self, object: &Value) -> Result<Option<StoreId>, NotSynced> {
        let Some(selector) = selector::of_pods(object) else { return Ok(None) };
        Ok(self.watch_quietly(self.pod_query(object.namespace(), &selector))?.map(|(id, _)| id))
    }

    /// Notes that the check which is under way depends on something.
    pub(crate) fn record_read(&self, dependency: Dependency) {
        self.reads.borrow_mut().push(dependency);
    }

    /// Returns what has been read since the last call.
    pub(crate) fn take_reads(&self) -> Vec<Dependency> {
        self.reads.take()
    }

    /// Asks for discovery to be repeated, because a kind is missing. The pauses between repeats grow.
    pub(crate) fn rediscover(&mut self) {
        self.rediscovery.is_wanted = !self.rediscovery.is_in_flight;
    }

    /// Makes the pauses between repeats of discovery short again, because a CRD has just been written.
    pub(crate) fn expect_new_kind(&mut self) {
        self.rediscovery.attempts = 0;
    }

    /// If discovery is to be repeated, returns how long to pause first. The caller must pass the result to
    /// [`Self::on_discovery`].
    pub(crate) fn take_discovery_request(&mut self) -> Option<Duration> {
        let Rediscovery { is_wanted: true, attempts, .. } = self.rediscovery else { return None };
        self.rediscovery =
            Rediscovery { is_wanted: false, is_in_flight: true, attempts: attempts.saturating_add(1) };
        Some(if attempts == 0 { Duration::ZERO } else { retry_pause(attempts) })
    }

    /// Takes in the result of discovery. If it failed, the missing kinds stay missing and are asked for again.
    pub(crate) fn on_discovery(&mut self, discovery: Option<Discovery>) -> ViewUpdate {
        self.rediscovery.is_in_flight = false;
        let Some(discovery) = discovery else { return ViewUpdate::default() };
        self.discovery = discovery;
        ViewUpdate { has_new_discovery: true, ..ViewUpdate::default() }
    }

    /// Returns the labels of the pod or EndpointSlice that an event is about.
    fn update_label_index(&mut self, event: &CacheEvent) -> Vec<Label> {
        let store = &self.stores[event.store];
        if !matches!(store.query().resource.kind.pair(), POD | ENDPOINT_SLICE) {
            return Vec::new();
        }
        let index = self.label_indexes.entry(event.store).or_default();
        match &event.key {
            Some(key) => return index.update(store, key),
            None if store.is_synced() => *index = LabelIndex::of(store),
            // Nothing is selected from the store until it is listed again.
            None => {}
        }
        Vec::new()
    }

    fn read_one(&self, id: StoreId, name: &str) -> Result<Option<&Value>, NotSynced> {
        self.record_read(Dependency::SyncState(id));
        let Some(store) = if_synced(self.stores.get(id))? else { return Ok(None) };
        self.record_read(Dependency::Object(id, (String::new(), name.into())));
        Ok(store.get("", name))
    }

    fn pod_query(&self, namespace: &str, selector: &Value) -> ListQuery {
        let whole_namespace = Resource::v1(POD).in_namespace(namespace);
        let own_pods = whole_namespace.clone().with_labels(selector::to_query(selector));
        let mut asked = self.pod_selectors.borrow_mut();
        if asked.len() < MAX_POD_SELECTORS {
            asked.insert(own_pods.clone());
        }
        if asked.contains(&own_pods) { own_pods } else { whole_namespace }
    }
}

/// Returns the queries that a view makes when it is asked for these namespaces in turn.
pub(crate) fn namespace_queries<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = ListQuery> {
    let mut seen = HashSet::new();
    let distinct = names.filter(move |name| !name.is_empty() && seen.insert(*name));
    distinct.enumerate().map(|(earlier, name)| namespace_query(name, earlier))
}

/// Returns the query for a Namespace, given how many others have been asked for `earlier`.
fn namespace_query(name: &str, earlier: usize) -> ListQuery {
    let all = Resource::v1(NAMESPACE).in_namespace("");
    if earlier < MAX_NAMESPACE_WATCHES { all.named(name) } else { all }
}

fn if_synced(store: Option<&Store>) -> Result<Option<&Store>, NotSynced> {
    let store = store.ok_or(NotSynced)?;
    match store.sync_state() {
        SyncState::Synced => Ok(Some(store)),
        SyncState::Refused(error) if retry::is_failed_read(error) => Err(NotSynced),
        SyncState::Refused(_) => Ok(None),
        SyncState::Loading | SyncState::Lost(_) => Err(NotSynced),
    }
}
