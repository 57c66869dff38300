//! Takes each object of a plan through its [`Stage`]s, starting it the moment that nothing holds it.

mod compare;
mod config;
mod evaluate;
mod gate;
mod report;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use serde_json::Value;
use settle_core::{
    GroupKind, Object, ObjectId,
    config_digest::ConfigDigests,
    desired::OwnerLabel,
    inventory::Inventory,
    kinds,
    plan::{Gate, Plan, Schedule, StepId},
    verdict::{self, State, Verdict},
};
use settle_kube::{
    Health, Lookup,
    cache::{Key, StoreId},
    retry::Backoff,
    write::WriteMode,
};
use tokio::{task::JoinSet, time::Instant};

use self::{
    config::Configs,
    gate::WebhookCheck,
    writes::{Priority, WriteResult},
};
use super::{
    RunMode,
    view::{ClusterView, ViewUpdate, WatchedResource},
};

/// How long an operator that has just become ready gets to write a first status.
const OPERATOR_GRACE: Duration = Duration::from_secs(3);
/// A kind used in more namespaces than this is watched across all of them.
const NAMESPACED_WATCHES: usize = 4;
/// Beyond this many objects, those that time alone may change take turns at being looked at.
const LOOKS_PER_TICK: usize = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Stage {
    /// Its prerequisites in the plan are not met.
    #[default]
    Held,
    /// It is to be compared with the cluster, once its kind is served and listed.
    Due,
    /// It needs a write that a webhook would intercept, and that webhook is not known to serve.
    Gated,
    /// A request is queued or in flight.
    Writing,
    /// A write was refused for want of something, and is to be tried again.
    Paused { until: Instant },
    /// It is in the cluster as the manifest has it.
    Applied,
    /// Its verdict is final: a Job that completed, or something that a rehearsal leaves out.
    Finished,
    /// It cannot be applied.
    Refused,
}

struct PlannedObject {
    /// The plan's id, less the namespace if its kind turns out to have none.
    id: ObjectId,
    stage: Stage,
    place: Option<WatchedResource>,
    verdict: Option<Verdict>,
    hint: Option<String>,
    digest: String,
    /// The UID of the object that was applied. Another of the same name is not ours.
    uid: String,
    backoff: Backoff,
    past: Past,
}

/// What has happened to an object in this run.
#[derive(Default)]
struct Past {
    /// Since when it has lacked something that the plan does not provide.
    lacking_since: Option<Instant>,
    refused_since: Option<Instant>,
    deadlocked_since: Option<Instant>,
    written_at: Option<Instant>,
    ready_at: Option<Instant>,
    /// The resource version at which a closer look found that it needs a write.
    differs_at: Option<Value>,
    /// A custom resource's status as it was when this run changed its spec.
    old_status: Option<Value>,
    /// It needed no write, and has been failing for as long as this run has seen it.
    may_be_old_failure: bool,
}

pub(super) struct ApplyOptions {
    pub(super) mode: RunMode,
    pub(super) owner_label: OwnerLabel,
    pub(super) remembered: Inventory,
    /// Objects that this run has already created bare.
    pub(super) begun: Vec<ObjectId>,
    /// The members that have left the input.
    pub(super) dropped: Vec<ObjectId>,
    pub(super) digest_key: Option<Vec<u8>>,
    pub(super) adopt: bool,
    pub(super) rehearse: bool,
}

impl ApplyOptions {
    fn waits(&self) -> bool {
        self.mode != RunMode::ApplyOnly
    }
}

pub(super) struct Applier {
    plan: Plan,
    schedule: Schedule,
    setting: ApplyOptions,
    items: Vec<PlannedObject>,
    steps: HashMap<ObjectId, StepId>,
    /// The objects that are not done: not applied, or not ready if that is asked for.
    open: BTreeSet<StepId>,
    failed: BTreeSet<StepId>,
    /// For each kind, how many objects each namespace has.
    namespaces: HashMap<GroupKind, HashMap<String, usize>>,
    members: HashMap<StoreId, HashMap<Key, StepId>>,
    /// The objects whose verdicts read other objects.
    contextual: Vec<StepId>,
    /// The steps to look at next.
    agenda: VecDeque<StepId>,
    /// Where the next tick starts looking.
    next_turn: StepId,
    queue: BTreeMap<(Priority, StepId), (Option<ConfigDigests>, WriteMode)>,
    requests: JoinSet<WriteResult>,
    gatekeeper: WebhookCheck,
    configs: Configs,
    warned: HashSet<String>,
    /// When each kind's CRD was last changed by this run.
    redefined: HashMap<GroupKind, Instant>,
    has_written: bool,
    is_stopping: bool,
    /// The last time that something was being written or was starting.
    last_stir: Instant,
    /// The last time that a workload, and so perhaps an operator, was starting.
    last_start: Option<Instant>,
}

impl Applier {
    pub(super) fn start(plan: Plan, setting: ApplyOptions, view: &mut ClusterView) -> Self {
        let mut namespaces: HashMap<GroupKind, HashMap<String, usize>> = HashMap::new();
        for object in &plan.objects {
            *namespaces
                .entry(object.id.kind.clone())
                .or_default()
                .entry(object.id.namespace.clone())
                .or_default() += 1;
        }
        let item = |id: &ObjectId| {
            let (stage, place, verdict, hint, digest, uid, backoff, past) = Default::default();
            PlannedObject { id: id.clone(), stage, place, verdict, hint, digest, uid, backoff, past }
        };
        let mut rollout = Self {
            schedule: Schedule::new(&plan),
            items: plan.objects.iter().map(|object| item(&object.id)).collect(),
            steps: plan.objects.iter().enumerate().map(|(step, object)| (object.id.clone(), step)).collect(),
            open: (0..plan.objects.len()).collect(),
            configs: Configs::new(&plan),
            plan,
            setting,
            namespaces,
            failed: BTreeSet::new(),
            members: HashMap::new(),
            contextual: Vec::new(),
            agenda: VecDeque::new(),
            next_turn: 0,
            queue: BTreeMap::new(),
            requests: JoinSet::new(),
            gatekeeper: WebhookCheck::default(),
            warned: HashSet::new(),
            redefined: HashMap::new(),
            has_written: false,
            is_stopping: false,
            last_stir: Instant::now(),
            last_start: None,
        };
        // Every list starts now, so that none delays the object that needs it.
        (0..rollout.len()).for_each(|step| rollout.locate(step, view));
        rollout.release(if rollout.setting.mode.writes() {
            rollout.schedule.roots().collect()
        } else {
            (0..rollout.len()).collect()
        });
        rollout.work(view);
        rollout
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.items.iter().map(|item| &item.id)
    }

    pub(super) fn objects(&self) -> &[Object] {
        &self.plan.objects
    }

    pub(super) fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub(super) fn is_settled(&self, view: &ClusterView) -> bool {
        let may_get_status = || {
            self.last_start.is_some_and(|time| time.elapsed() < OPERATOR_GRACE)
                && self
                    .verdicts()
                    .any(|(id, verdict)| verdict.fails_strict() && !kinds::is_built_in(&id.kind))
        };
        self.open.is_empty()
            && (!self.setting.waits()
                || (self.members.keys().all(|feed| view.cache[*feed].is_synced()) && !may_get_status()))
    }

    /// Whether there is a verdict on everything.
    pub(super) fn is_conclusive(&self) -> bool {
        self.open
            .iter()
            .all(|&step| self.items[step].verdict.as_ref().is_some_and(|verdict| !verdict.state.passes()))
    }

    pub(super) fn on_news(&mut self, news: &ViewUpdate, view: &mut ClusterView) {
        for change in &news.changes {
            match (self.members.get(&change.store), &change.key) {
                (Some(members), Some(key)) => self.agenda.extend(members.get(key)),
                (Some(members), None) => {
                    self.agenda.extend(members.values().copied().collect::<BTreeSet<_>>())
                }
                (None, _) => {}
            }
            self.agenda.extend(self.configs.on_change(change, view));
        }
        if self.setting.mode == RunMode::Monitor {
            // Whatever has changed may have drifted.
            for step in &self.agenda {
                if let stage @ Stage::Applied = &mut self.items[*step].stage {
                    *stage = Stage::Due;
                }
            }
        }
        if news.surroundings {
            self.agenda.extend(self.contextual.iter().chain(&self.gatekeeper.gated));
        }
        if news.discovery {
            self.agenda.extend((0..self.len()).filter(|&step| self.items[step].place.is_none()));
        }
        self.work(view);
    }

    pub(super) fn on_tick(&mut self, view: &mut ClusterView) {
        let is_starting = |item: &PlannedObject| match item.stage {
            Stage::Writing => item.past.lacking_since.is_none(),
            Stage::Gated => true,
            Stage::Applied => {
                let can_install =
                    verdict::rests_on_nodes(&item.id.kind) || !kinds::is_built_in(&item.id.kind);
                can_install && !item.verdict.as_ref().is_some_and(|verdict| verdict.state.passes())
            }
            _ => false,
        };
        if self.items.iter().any(is_starting) || *view.client.health().borrow() != Health::Ready {
            self.last_stir = Instant::now();
        }
        let is_timed = |step: &StepId| match &self.items[*step] {
            PlannedObject { stage: Stage::Due, place, .. } => place.is_none(),
            PlannedObject {
                stage: Stage::Held | Stage::Gated | Stage::Writing | Stage::Finished | Stage::Refused,
                ..
            } => false,
            item => {
                item.verdict.as_ref().is_none_or(|verdict| verdict.state != State::Ready)
                    || self.open.contains(step)
                    || self.schedule.is_awaited(*step)
            }
        };
        let timed: Vec<StepId> = (self.next_turn..self.len())
            .chain(0..self.next_turn)
            .filter(is_timed)
            .take(LOOKS_PER_TICK)
            .collect();
        self.next_turn = timed.last().map_or(0, |step| step + 1);
        self.agenda.extend(timed);
        self.work(view);
    }

    /// Adds what this run has learnt to the inventory.
    pub(super) fn record(&self, inventory: &mut Inventory) {
        for (item, object) in self.items.iter().zip(&self.plan.objects) {
            let Some(mut member) = inventory.members.remove(&object.id) else { continue };
            let deletes_itself = item.id.kind.pair() == kinds::JOB
                && object.body["spec"]["ttlSecondsAfterFinished"].is_number();
            if deletes_itself && matches!(item.stage, Stage::Applied | Stage::Finished) {
                let completed = item.verdict.as_ref().is_some_and(|verdict| verdict.state == State::Ready);
                member.completed = completed.then(|| item.digest.clone());
            }
            inventory.members.insert(item.id.clone(), member);
        }
    }

    fn work(&mut self, view: &mut ClusterView) {
        while let Some(step) = self.agenda.pop_front() {
            let stage = self.items[step].stage;
            match stage {
                Stage::Due => self.compare(step, view),
                Stage::Gated if self.may_write(step, view) => self.compare(step, view),
                Stage::Paused { until } if until <= Instant::now() => self.compare(step, view),
                Stage::Applied => self.evaluate(step, view),
                _ => {}
            }
        }
        self.send_writes(view);
    }

    fn release(&mut self, steps: Vec<StepId>) {
        let mut steps = VecDeque::from(steps);
        while let Some(step) = steps.pop_front() {
            match self.items.get_mut(step) {
                Some(item) if item.stage != Stage::Held => {}
                Some(item) => {
                    item.stage = Stage::Due;
                    self.agenda.push_back(step);
                }
                None => steps.extend(self.schedule.pass(step, Gate::Ready)),
            }
        }
    }

    fn pass(&mut self, step: StepId, gate: Gate) {
        let freed = self.schedule.pass(step, gate);
        self.release(freed);
    }

    /// Starts watching an object, if its kind is served.
    fn locate(&mut self, step: StepId, view: &mut ClusterView) {
        let (item, object) = (&mut self.items[step], &self.plan.objects[step]);
        let (None, Lookup::Served(resource)) =
            (&item.place, view.discovery.find(&item.id.kind, Some(object.version())))
        else {
            return;
        };
        if !resource.namespaced {
            item.id.namespace.clear();
        }
        let namespaces = &self.namespaces[&item.id.kind];
        let scope = match namespaces.get(&item.id.namespace) {
            _ if namespaces.len() > NAMESPACED_WATCHES => resource.in_namespace(""),
            // For a label alone, the server reads every object of the kind.
            Some(1) => resource.in_namespace(&item.id.namespace).named(&item.id.name),
            _ => resource.in_namespace(&item.id.namespace),
        };
        let scope = scope.with_labels(self.setting.owner_label.selector());
        let feed = view.cache.watch(scope);
        self.members.entry(feed).or_default().insert((item.id.namespace.clone(), item.id.name.clone()), step);
        self.contextual.extend(ClusterView::reads_surroundings(&resource.kind).then_some(step));
        item.place = Some(WatchedResource { resource: resource.clone(), feed });
    }

    /// The object as it is in the cluster, if it is there and is ours.
    fn live<'v>(&self, step: StepId, view: &'v ClusterView) -> Option<&'v Value> {
        let PlannedObject { id, place, .. } = &self.items[step];
        view.cache[place.as_ref()?.feed].get(&id.namespace, &id.name)
    }

    fn warn_once(&mut self, message: String, view: &ClusterView) {
        if self.warned.insert(message.clone()) {
            view.reporter.warn(message);
        }
    }
}
