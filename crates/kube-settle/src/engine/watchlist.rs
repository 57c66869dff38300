//! Objects that a run only watches, chosen by name or by selector. The set is live: objects may come,
//! be replaced and go, and a target that finds nothing is pending.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use settle_core::{
    Error, GroupKind, Json, Location, ObjectId, Problem,
    expectation::{self, Expectation},
    kinds,
    verdict::{self, State, Verdict},
};
use settle_kube::{
    Lookup, Resource,
    cache::{Key, StoreId, SyncState},
};

use super::{
    doctor::UnreadyObject,
    view::{ClusterView, NotSynced, ViewUpdate, WatchedResource},
};

/// More names than this of one kind and namespace share a watch.
const NAMED_WATCHES: usize = 4;

#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) kind: KindRef,
    /// Empty for all namespaces.
    pub(crate) namespace: String,
    pub(crate) choice: NameOrSelector,
    pub(crate) location: Option<Location>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum KindRef {
    /// With the version to read it in, if that is served.
    Exact(GroupKind, String),
    /// As typed: `deploy`, `certificates.cert-manager.io`.
    Unresolved(String),
}

#[derive(Debug, Clone)]
pub(crate) enum NameOrSelector {
    Name(String),
    Selector(String),
}

pub(super) enum Purpose {
    /// The user asked for these, to be ready or else to meet every expectation.
    Asked(Vec<Expectation>),
    /// These are part of a cluster's readiness. There may be none, and one that has failed may yet recover.
    Cluster { except: HashSet<ObjectId> },
}

struct TargetState {
    target: Target,
    shares_watch: bool,
    place: Option<WatchedResource>,
    /// Its kind has been served during this run.
    was_served: bool,
    members: BTreeSet<Key>,
    /// Holds the verdict on the target as a whole, while it has no object to hold one.
    stand_in: Option<ObjectId>,
}

struct TargetStatus {
    target: usize,
    /// The last one, which counts only while the object can be seen.
    verdict: Option<Verdict>,
    is_seen: bool,
    is_shown: bool,
}

pub(super) struct Waiter {
    purpose: Purpose,
    watched: Vec<TargetState>,
    by_feed: HashMap<StoreId, Vec<usize>>,
    standings: BTreeMap<ObjectId, TargetStatus>,
    /// Those that do not pass, or cannot be seen.
    open: BTreeSet<ObjectId>,
    /// When deletion is awaited: the first object seen under each name. Its successor is another.
    doomed: HashMap<ObjectId, String>,
}

impl Waiter {
    pub(super) fn start(targets: Vec<Target>, purpose: Purpose, view: &mut ClusterView) -> Self {
        let mut alike: HashMap<(KindRef, String), usize> = HashMap::new();
        for target in &targets {
            *alike.entry((target.kind.clone(), target.namespace.clone())).or_default() += 1;
        }
        let watched = targets.into_iter().map(|target| TargetState {
            shares_watch: alike[&(target.kind.clone(), target.namespace.clone())] > NAMED_WATCHES,
            target,
            place: None,
            was_served: false,
            members: BTreeSet::new(),
            stand_in: None,
        });
        let (by_feed, standings, open, doomed) = Default::default();
        let mut list = Self { purpose, watched: watched.collect(), by_feed, standings, open, doomed };
        (0..list.watched.len()).for_each(|index| list.review(index, None, view));
        list
    }

    pub(super) fn len(&self) -> usize {
        self.standings.len()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether there is a verdict on everything.
    pub(super) fn is_conclusive(&self) -> bool {
        self.open.iter().all(|id| self.standings[id].is_seen)
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = (&ObjectId, &Verdict)> {
        self.standings.iter().filter_map(|(id, standing)| Some((id, standing.verdict.as_ref()?)))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.open.iter().any(|id| {
            self.standings[id].verdict.as_ref().is_some_and(|verdict| verdict.state == State::Failed)
        })
    }

    /// The server is the one to parse selectors.
    pub(super) fn usage_error(&self, view: &ClusterView) -> Option<Error> {
        let refusal = self
            .feeds()
            .filter_map(|feed| view.cache[feed].lasting_refusal())
            .find(|error| error.code() == Some(400))?;
        Some(Error::input(format!("cannot use the selector: {refusal}")))
    }

    pub(super) fn feeds(&self) -> impl Iterator<Item = StoreId> {
        self.by_feed.keys().copied()
    }

    pub(super) fn patients(&self) -> impl Iterator<Item = UnreadyObject> {
        let may_fail = matches!(&self.purpose, Purpose::Asked(expected) if expected.is_empty());
        let feed = |id: &ObjectId| Some(self.watched[self.standings[id].target].place.as_ref()?.feed);
        self.open
            .iter()
            .filter_map(move |id| Some(UnreadyObject { feed: feed(id)?, id: id.clone(), may_fail }))
    }

    pub(super) fn problems(&self, view: &ClusterView) -> Vec<Problem> {
        let problem = |id: &ObjectId| {
            let TargetStatus { target, verdict, is_seen, .. } = &self.standings[id];
            let TargetState { target, place, .. } = &self.watched[*target];
            let reason = match (verdict, place.as_ref().map(|place| view.cache[place.feed].sync_state())) {
                (Some(verdict), _) if *is_seen => verdict.reason.clone(),
                (_, Some(SyncState::Lost(error) | SyncState::Refused(error))) => {
                    format!("cannot be observed: {error}")
                }
                _ => "has not been observed".into(),
            };
            Problem::new(id.clone(), target.location.clone(), reason)
        };
        self.open.iter().map(problem).collect()
    }

    pub(super) fn on_news(&mut self, news: &ViewUpdate, view: &mut ClusterView) {
        for change in &news.changes {
            for index in self.by_feed.get(&change.store).cloned().unwrap_or_default() {
                self.review(index, change.key.as_ref(), view);
            }
        }
        for index in 0..self.watched.len() {
            let place = self.watched[index].place.as_ref();
            if place.map_or(news.discovery, |place| {
                news.surroundings && ClusterView::reads_surroundings(&place.resource.kind)
            }) {
                self.review(index, None, view);
            }
        }
    }

    pub(super) fn on_tick(&mut self, view: &mut ClusterView) {
        for id in self.open.clone() {
            if let Some(index) = self.standings.get(&id).map(|standing| standing.target) {
                let is_member = self.watched[index].stand_in.as_ref() != Some(&id);
                self.review(index, is_member.then_some(&(id.namespace, id.name)), view);
            }
        }
    }

    fn expectations(&self) -> &[Expectation] {
        match &self.purpose {
            Purpose::Asked(expectations) => expectations,
            Purpose::Cluster { .. } => &[],
        }
    }

    fn awaits_deletion(&self) -> bool {
        self.expectations().iter().any(Expectation::is_deletion)
    }

    /// Judges a target again, or only its object `changed`.
    fn review(&mut self, index: usize, changed: Option<&Key>, view: &mut ClusterView) {
        self.locate(index, view);
        let TargetState { target, place, .. } = &self.watched[index];
        let Some(WatchedResource { feed, .. }) = *place else {
            view.rediscover();
            let verdict = self.without_kind(&self.watched[index], view);
            return self.stand_in(index, Some(verdict), view);
        };
        if !view.cache[feed].is_synced() {
            let verdict = view.cache[feed].lasting_refusal().map(|error| match error.code() {
                Some(404) => Verdict::pending("its version is not served any more"),
                _ => Verdict::failed(format!("cannot be observed: {error}")),
            });
            return self.stand_in(index, verdict, view);
        }
        if let NameOrSelector::Name(name) = &target.choice {
            let key = (target.namespace.clone(), name.clone());
            if changed.is_none_or(|changed| *changed == key) {
                let verdict = self.evaluate_named(index, feed, &key, view);
                self.stand_in(index, verdict, view);
            }
            return;
        }
        let keys: Vec<Key> =
            changed.map_or_else(|| view.cache[feed].keys().cloned().collect(), |key| vec![key.clone()]);
        keys.into_iter().for_each(|key| self.review_selected(index, feed, key, view));
        let TargetState { target, members, stand_in, .. } = &mut self.watched[index];
        match (&target.choice, &self.purpose) {
            (NameOrSelector::Selector(selector), Purpose::Asked(_)) if members.is_empty() => {
                let reason = if selector.is_empty() {
                    "there are none".into()
                } else {
                    format!("nothing matches {selector}")
                };
                self.stand_in(index, Some(self.absent(&reason)), view);
            }
            _ => stand_in.take().into_iter().for_each(|id| self.withdraw(&id, view)),
        }
    }

    /// A version that is no longer served says nothing of the objects, which another version may serve.
    fn leave_if_unserved(&mut self, index: usize, view: &mut ClusterView) {
        let TargetState { target, place: Some(WatchedResource { resource, feed }), .. } =
            &self.watched[index]
        else {
            return;
        };
        if view.cache[*feed].lasting_refusal().is_none_or(|error| error.code() != Some(404)) {
            return;
        }
        if resolve(&target.kind, view) == Some(resource) {
            return view.rediscover();
        }
        self.by_feed.remove(feed);
        for key in std::mem::take(&mut self.watched[index].members) {
            self.withdraw(&self.id(index, &key), view);
        }
        self.watched[index].place = None;
    }

    fn locate(&mut self, index: usize, view: &mut ClusterView) {
        self.leave_if_unserved(index, view);
        let TargetState { target, place: place @ None, shares_watch, was_served, .. } =
            &mut self.watched[index]
        else {
            return;
        };
        let Some(resource) = resolve(&target.kind, view).cloned() else { return };
        if !resource.namespaced {
            target.namespace.clear();
        }
        let scope = resource.in_namespace(&target.namespace);
        let feed = view.cache.watch(match &target.choice {
            NameOrSelector::Name(_) if *shares_watch => scope,
            NameOrSelector::Name(name) => scope.named(name),
            NameOrSelector::Selector(selector) => scope.with_labels(selector),
        });
        (*place, *was_served) = (Some(WatchedResource { resource, feed }), true);
        self.by_feed.entry(feed).or_default().push(index);
    }

    fn without_kind(
        &self,
        TargetState { target, was_served, .. }: &TargetState,
        view: &ClusterView,
    ) -> Verdict {
        let discovery = &view.discovery;
        let (name, hint, may_be_mistyped) = match &target.kind {
            KindRef::Exact(kind, _) if !matches!(discovery.find(kind, None), Lookup::Unavailable) => {
                (kind.to_string(), discovery.suggest(kind), discovery.is_mistyped(kind))
            }
            KindRef::Unresolved(word) if !discovery.may_be_unavailable(word) => {
                (word.clone(), discovery.suggest_word(word), true)
            }
            _ => return Verdict::pending("its APIService does not answer"),
        };
        let reason = format!(
            "the cluster has no kind {name}{}",
            hint.map(|hint| format!("; {hint}")).unwrap_or_default()
        );
        // A typing mistake must not pass for a deletion.
        if may_be_mistyped && !was_served && self.awaits_deletion() {
            Verdict::failed(reason)
        } else {
            self.absent(&reason)
        }
    }

    fn absent(&self, reason: &str) -> Verdict {
        if self.awaits_deletion() { Verdict::ready(reason) } else { Verdict::pending(reason) }
    }

    fn evaluate_named(
        &mut self,
        index: usize,
        feed: StoreId,
        key: &Key,
        view: &ClusterView,
    ) -> Option<Verdict> {
        let Some(entry) = view.cache[feed].entry(&key.0, &key.1) else {
            return Some(self.absent("does not exist"));
        };
        let id = self.id(index, key);
        if self.awaits_deletion()
            && *self.doomed.entry(id.clone()).or_insert_with(|| entry.object.uid().into())
                != entry.object.uid()
        {
            return Some(Verdict::ready("deleted, and made anew"));
        }
        // A Job's TTL can remove it the moment that it ends.
        let leaves_outcome = id.kind.pair() == kinds::JOB && !self.awaits_deletion();
        match self.evaluate(feed, key, view) {
            _ if entry.is_deleted && !leaves_outcome => Some(self.absent("deleted")),
            verdict if entry.is_deleted => verdict.map(last_word),
            verdict => verdict,
        }
    }

    fn review_selected(&mut self, index: usize, feed: StoreId, key: Key, view: &ClusterView) {
        let id = self.id(index, &key);
        let Some(entry) = view.cache[feed].entry(&key.0, &key.1) else { return };
        let mut verdict = self.evaluate(feed, &key, view);
        let is_member = match &self.purpose {
            Purpose::Cluster { except } => !entry.is_deleted && !except.contains(&id),
            Purpose::Asked(_) if self.awaits_deletion() => !entry.is_deleted,
            Purpose::Asked(_) if entry.is_deleted => id.kind.pair() == kinds::JOB,
            Purpose::Asked(expected)
                if expected.is_empty()
                    && id.kind.pair() == kinds::POD
                    && entry.object["status"]["phase"] == "Failed" =>
            {
                // It stays around after its controller has replaced it.
                match view.evaluate_owner(&entry.object) {
                    Err(NotSynced) => verdict = None,
                    Ok(Some(Verdict { state: State::Pending, .. })) => {
                        verdict = Some(Verdict::pending("has failed, and may yet be replaced"))
                    }
                    Ok(Some(owner)) if owner.state.passes() => {
                        self.watched[index].members.remove(&key);
                        return self.withdraw(&id, view);
                    }
                    Ok(_) => {}
                }
                true
            }
            Purpose::Asked(_) => true,
        };
        if !is_member {
            self.watched[index].members.remove(&key);
            return self.withdraw(&id, view);
        }
        if entry.is_deleted {
            verdict = verdict.map(last_word);
        } else if entry.object.is_terminating() && id.kind.pair() != kinds::JOB {
            verdict = Some(Verdict::pending("is being deleted"));
        }
        if let (Some(verdict @ Verdict { state: State::Failed, .. }), Purpose::Cluster { .. }) =
            (&mut verdict, &self.purpose)
        {
            verdict.state = State::Pending;
        }
        self.watched[index].members.insert(key);
        self.set(id, index, verdict, view);
    }

    fn evaluate(&self, feed: StoreId, key: &Key, view: &ClusterView) -> Option<Verdict> {
        let object = view.cache[feed].entry(&key.0, &key.1).map(|entry| &entry.object);
        expectation::evaluate_all(self.expectations(), object)
            .filter(|_| !object.is_some_and(|object| view.waives(object)))
            .or_else(|| view.evaluate(feed, key))
    }

    fn id(&self, index: usize, (namespace, name): &Key) -> ObjectId {
        let TargetState { target, place, .. } = &self.watched[index];
        let kind = match (place, &target.kind) {
            (Some(place), _) => place.resource.kind.clone(),
            (None, KindRef::Exact(kind, _)) => kind.clone(),
            (None, KindRef::Unresolved(word)) => GroupKind::parse(word),
        };
        ObjectId { kind, namespace: namespace.clone(), name: name.clone() }
    }

    fn stand_in(&mut self, index: usize, verdict: Option<Verdict>, view: &ClusterView) {
        let target = &self.watched[index].target;
        let name = if let NameOrSelector::Name(name) = &target.choice { name.clone() } else { String::new() };
        let id = self.id(index, &(target.namespace.clone(), name));
        if let Some(earlier) =
            self.watched[index].stand_in.replace(id.clone()).filter(|earlier| *earlier != id)
        {
            self.withdraw(&earlier, view);
        }
        self.set(id, index, verdict, view);
    }

    fn set(&mut self, id: ObjectId, target: usize, verdict: Option<Verdict>, view: &ClusterView) {
        let standing = self.standings.entry(id.clone()).or_insert(TargetStatus {
            target,
            verdict: None,
            is_seen: false,
            is_shown: false,
        });
        standing.is_seen = verdict.is_some();
        let passes = verdict.as_ref().is_some_and(|verdict| verdict.state.passes());
        if let Some(verdict) = verdict.filter(|verdict| standing.verdict.as_ref() != Some(verdict)) {
            // Every cluster has dozens of APIServices that are always available.
            let is_routine =
                matches!(self.purpose, Purpose::Cluster { .. }) && id.kind.pair() == kinds::API_SERVICE;
            standing.is_shown |= !is_routine || verdict.state != State::Ready;
            if standing.is_shown {
                view.reporter.verdict(&id, verdict.state, &verdict.reason, verdict::rests_on_nodes(&id.kind));
            }
            standing.verdict = Some(verdict);
        }
        if passes {
            self.open.remove(&id)
        } else {
            self.open.insert(id)
        };
    }

    fn withdraw(&mut self, id: &ObjectId, view: &ClusterView) {
        self.open.remove(id);
        if self.standings.remove(id).is_some_and(|standing| standing.is_shown) {
            view.reporter.deselected(id);
        }
    }
}

/// The verdict on a Job that has gone.
fn last_word(verdict: Verdict) -> Verdict {
    if verdict.state == State::Pending {
        Verdict::failed("it was deleted before it was seen to finish")
    } else {
        verdict
    }
}

fn resolve<'a>(kind: &KindRef, view: &'a ClusterView) -> Option<&'a Resource> {
    match kind {
        KindRef::Unresolved(word) => view.discovery.resolve(word),
        KindRef::Exact(kind, version) => [Some(version.as_str()), None].into_iter().find_map(|version| {
            match view.discovery.find(kind, version) {
                Lookup::Served(resource) => Some(resource),
                _ => None,
            }
        }),
    }
}
