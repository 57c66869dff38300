//! Takes each object of a plan through its [`Stage`]s, starting it the moment that nothing holds it.

mod report;
mod writes;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use serde_json::Value;
use settle_core::{
    GroupKind, Json, ObjectId,
    desired::{DIGEST_ANNOTATION, Desired, Mark},
    event::Action,
    inventory::Inventory,
    kinds,
    plan::{Gate, Plan, Schedule, Step},
    verdict::{self, State, Verdict},
};
use settle_kube::{
    Lookup,
    cache::{FeedId, Key, Status},
    retry::Backoff,
};
use tokio::{task::JoinSet, time::Instant};

use self::writes::Answer;
use super::{
    Mode,
    view::{News, Place, View},
};

/// How long a missing kind or other prerequisite is awaited once nothing in the input is still starting.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long an operator that has just become ready gets to write a first status.
const OPERATOR_GRACE: Duration = Duration::from_secs(3);
/// A kind used in more namespaces than this is watched across all of them.
const NAMESPACED_WATCHES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    /// Its prerequisites in the plan are not met.
    Held,
    /// It is to be compared with the cluster, once its kind is served and listed.
    Due,
    /// A write is queued or in flight.
    Writing,
    /// A write was refused for want of something, and is to be tried again.
    Paused { until: Instant },
    /// It is in the cluster as the manifest has it.
    Applied,
    /// A Job that completed and then deleted itself.
    Finished,
    /// It cannot be applied.
    Refused,
}

struct Item {
    /// The plan's id, less the namespace if its kind turns out to have none.
    id: ObjectId,
    stage: Stage,
    place: Option<Place>,
    verdict: Option<Verdict>,
    digest: String,
    /// The UID of the object that was applied. Another of the same name is not ours.
    uid: Value,
    /// Since when it has lacked something that the plan does not provide.
    lacking_since: Option<Instant>,
    /// When the server first refused it.
    refused_since: Option<Instant>,
    backoff: Backoff,
    /// It needed no write, and has been failing for as long as this run has seen it.
    may_be_old_failure: bool,
    hint: Option<String>,
}

pub(super) struct Setting {
    pub(super) mark: Mark,
    pub(super) remembered: Inventory,
    /// Objects that this run has already created bare.
    pub(super) begun: Vec<ObjectId>,
    pub(super) mode: Mode,
}

impl Setting {
    fn waits(&self) -> bool {
        self.mode != Mode::Write
    }
}

pub(super) struct Rollout {
    plan: Plan,
    schedule: Schedule,
    setting: Setting,
    items: Vec<Item>,
    /// The objects that are not done: not applied, or not ready if that is asked for.
    open: BTreeSet<Step>,
    failed: BTreeSet<Step>,
    namespaces: HashMap<GroupKind, HashSet<String>>,
    members: HashMap<FeedId, HashMap<Key, Step>>,
    /// The objects whose verdicts read other objects.
    contextual: Vec<Step>,
    /// The steps to look at next.
    agenda: VecDeque<Step>,
    queue: VecDeque<(Step, Desired)>,
    requests: JoinSet<Answer>,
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

impl Rollout {
    pub(super) fn start(plan: Plan, setting: Setting, view: &mut View) -> Self {
        let mut namespaces: HashMap<GroupKind, HashSet<String>> = HashMap::new();
        for object in &plan.objects {
            namespaces.entry(object.id.kind.clone()).or_default().insert(object.id.namespace.clone());
        }
        let item = |id: &ObjectId| Item {
            id: id.clone(),
            stage: Stage::Held,
            place: None,
            verdict: None,
            digest: String::new(),
            uid: Value::Null,
            lacking_since: None,
            refused_since: None,
            backoff: Backoff::default(),
            may_be_old_failure: false,
            hint: None,
        };
        let mut rollout = Self {
            schedule: Schedule::new(&plan),
            items: plan.objects.iter().map(|object| item(&object.id)).collect(),
            open: (0..plan.objects.len()).collect(),
            plan,
            setting,
            namespaces,
            failed: BTreeSet::new(),
            members: HashMap::new(),
            contextual: Vec::new(),
            agenda: VecDeque::new(),
            queue: VecDeque::new(),
            requests: JoinSet::new(),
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

    pub(super) fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub(super) fn is_settled(&self, view: &View) -> bool {
        let may_get_status = || {
            self.last_start.is_some_and(|time| time.elapsed() < OPERATOR_GRACE)
                && self
                    .verdicts()
                    .any(|(id, verdict)| verdict.is_unaccounted_for() && !kinds::is_built_in(&id.kind))
        };
        self.open.is_empty()
            && (!self.setting.waits()
                || (self.members.keys().all(|feed| view.cache[*feed].is_current()) && !may_get_status()))
    }

    /// Whether there is a verdict on everything.
    pub(super) fn is_conclusive(&self) -> bool {
        self.open
            .iter()
            .all(|&step| self.items[step].verdict.as_ref().is_some_and(|verdict| !verdict.state.passes()))
    }

    pub(super) fn on_news(&mut self, news: &News, view: &mut View) {
        for change in &news.changes {
            match (self.members.get(&change.feed), &change.key) {
                (Some(members), Some(key)) => self.agenda.extend(members.get(key)),
                (Some(members), None) => {
                    self.agenda.extend(members.values().copied().collect::<BTreeSet<_>>())
                }
                (None, _) => {}
            }
        }
        if news.surroundings {
            self.agenda.extend(&self.contextual);
        }
        if news.discovery {
            self.agenda.extend((0..self.len()).filter(|&step| self.items[step].place.is_none()));
        }
        self.work(view);
    }

    pub(super) fn on_tick(&mut self, view: &mut View) {
        let is_starting = |item: &Item| match item.stage {
            Stage::Writing => item.lacking_since.is_none(),
            Stage::Applied => {
                (verdict::rests_on_nodes(&item.id.kind) || !kinds::is_built_in(&item.id.kind))
                    && !item.verdict.as_ref().is_some_and(|verdict| verdict.state.passes())
            }
            _ => false,
        };
        if self.items.iter().any(is_starting) || *view.client.health().borrow() != settle_kube::Health::Ready
        {
            self.last_stir = Instant::now();
        }
        let is_timed = |item: &Item| match item.stage {
            Stage::Due => item.place.is_none(),
            _ => item.verdict.as_ref().is_none_or(|verdict| verdict.state != State::Ready),
        };
        self.agenda.extend((0..self.len()).filter(|&step| is_timed(&self.items[step])));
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

    fn work(&mut self, view: &mut View) {
        while let Some(step) = self.agenda.pop_front() {
            match self.items[step].stage {
                Stage::Due => self.compare(step, view),
                Stage::Paused { until } if until <= Instant::now() => self.compare(step, view),
                Stage::Applied => self.judge(step, view),
                _ => {}
            }
        }
        self.send_writes(view);
    }

    fn release(&mut self, steps: Vec<Step>) {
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

    fn pass(&mut self, step: Step, gate: Gate) {
        let freed = self.schedule.pass(step, gate);
        self.release(freed);
    }

    /// Starts watching an object, if its kind is served.
    fn locate(&mut self, step: Step, view: &mut View) {
        let (item, object) = (&mut self.items[step], &self.plan.objects[step]);
        let (None, Lookup::Served(resource)) =
            (&item.place, view.discovery.find(&item.id.kind, Some(object.version())))
        else {
            return;
        };
        if !resource.namespaced {
            item.id.namespace.clear();
        }
        let is_widespread = self.namespaces[&item.id.kind].len() > NAMESPACED_WATCHES;
        let scope = resource
            .within(if is_widespread { "" } else { &item.id.namespace })
            .labelled(self.setting.mark.selector());
        let feed = view.cache.watch(scope);
        self.members.entry(feed).or_default().insert((item.id.namespace.clone(), item.id.name.clone()), step);
        self.contextual.extend(View::reads_surroundings(&resource.kind).then_some(step));
        item.place = Some(Place { resource: resource.clone(), feed });
    }

    /// Decides whether an object needs a write.
    fn compare(&mut self, step: Step, view: &mut View) {
        self.locate(step, view);
        let (item, object) = (&mut self.items[step], &self.plan.objects[step]);
        let Some(place) = &item.place else { return self.await_kind(step, view) };
        let feed = &view.cache[place.feed];
        match feed.status() {
            Status::Current => {}
            Status::Loading | Status::Lost(_) => return,
            Status::Refused(error) => return self.on_refusal(step, &error.clone(), view),
        }

        let desired = Desired::new(object, &item.id.namespace, &self.setting.mark);
        item.digest = desired.digest().into();
        let completed =
            self.setting.remembered.members.get(&item.id).and_then(|member| member.completed.as_deref());
        match feed.get(&item.id.namespace, &item.id.name) {
            Some(live) if live.is_terminating() => {
                self.conclude(step, Verdict::pending("an earlier one is still being deleted"), view);
            }
            Some(live) if desired.is_met_by(live) => {
                item.uid = live["metadata"]["uid"].clone();
                item.may_be_old_failure = !matches!(item.id.kind.pair(), kinds::JOB | ("", "Pod"));
                self.applied(step, Action::Unchanged, view);
            }
            None if completed == Some(desired.digest()) => {
                self.applied(step, Action::Unchanged, view);
                self.items[step].stage = Stage::Finished;
                self.conclude(step, Verdict::ready("completed in an earlier run"), view);
            }
            live if !self.setting.mode.writes() => {
                item.stage = Stage::Due;
                let reason =
                    if live.is_some() { "differs from its manifest" } else { "has not been applied" };
                self.conclude(step, Verdict::pending(reason), view);
            }
            _ => {
                item.stage = Stage::Writing;
                self.queue.push_back((step, desired));
            }
        }
    }

    fn await_kind(&mut self, step: Step, view: &mut View) {
        view.rediscover();
        let (item, object) = (&mut self.items[step], &self.plan.objects[step]);
        let (kind, api_version) = (&item.id.kind, object.api_version());
        if matches!(view.discovery.find(kind, Some(object.version())), Lookup::Unavailable) {
            let reason = format!("the APIService for {api_version} does not answer");
            return self.conclude(step, Verdict::pending(reason), view);
        }
        let reason = format!("the cluster does not serve the kind {} in {api_version}", kind.kind);
        item.hint =
            view.discovery.suggest(kind).or(Some("add its CRD, or what installs it, to the input".into()));
        self.lacks(step, reason, view);
    }

    /// Waits for something that the plan does not provide, for as long as there is hope.
    fn lacks(&mut self, step: Step, reason: String, view: &mut View) {
        let since = *self.items[step].lacking_since.get_or_insert_with(Instant::now);
        if self.setting.mode.writes() && since.max(self.last_stir).elapsed() > PATIENCE {
            self.refuse(step, reason, view);
        } else if since.elapsed() > super::TICK * 3 {
            // Most such waits end within moments, and are not worth a line.
            self.conclude(step, Verdict::pending(reason), view);
        }
    }

    fn refuse(&mut self, step: Step, reason: String, view: &mut View) {
        self.items[step].stage = Stage::Refused;
        self.conclude(step, Verdict::failed(reason), view);
    }

    fn applied(&mut self, step: Step, action: Action, view: &mut View) {
        let item = &mut self.items[step];
        (item.stage, item.verdict, item.hint, item.lacking_since) = (Stage::Applied, None, None, None);
        if self.setting.mode.writes() {
            view.reporter.object(&item.id, action, "");
        }
        if action != Action::Unchanged {
            (self.has_written, self.last_stir) = (true, Instant::now());
        }
        if !self.setting.waits() {
            self.open.remove(&step);
        }
        self.agenda.push_back(step);
        self.pass(step, Gate::Applied);
    }

    fn judge(&mut self, step: Step, view: &mut View) {
        let item = &mut self.items[step];
        let Some(Place { feed, .. }) = &item.place else { return };
        let ObjectId { kind, namespace, name } = &item.id;
        let Some(mut verdict) = view.judge(*feed, &(namespace.clone(), name.clone())) else {
            // What cannot be seen is not ready, whatever it last was.
            self.open.extend(self.setting.waits().then_some(step));
            return;
        };
        let Some(entry) = view.cache[*feed].entry(namespace, name) else { return };
        let is_job = kind.pair() == kinds::JOB;

        let interference = if entry.object["metadata"]["uid"] != item.uid {
            Some("someone else replaced it during the run")
        } else if entry.is_gone && !is_job {
            Some("someone else deleted it, or took it out of this set, during the run")
        } else if entry.is_gone && verdict.state == State::Pending {
            Some("it was deleted before it was seen to finish")
        } else {
            let is_other = entry.object.annotation(DIGEST_ANNOTATION).is_some_and(|now| now != item.digest);
            is_other.then_some("another run applied a different version of it")
        };
        item.may_be_old_failure &= verdict.state == State::Failed;
        match interference {
            Some(_) if !self.setting.mode.writes() => return self.compare(step, view),
            Some(reason) => verdict = Verdict::failed(reason),
            // What this run changed may be the cure.
            None if item.may_be_old_failure && self.has_written && verdict.state == State::Failed => {
                verdict.state = State::Pending
            }
            None => {}
        }
        let was_pending = item.verdict.as_ref().is_some_and(|earlier| earlier.state == State::Pending);
        if was_pending && kind.group == "apps" {
            self.last_start = Some(Instant::now());
        }
        if is_job && verdict.state == State::Ready {
            item.stage = Stage::Finished;
        }
        self.conclude(step, verdict, view);
    }

    fn conclude(&mut self, step: Step, verdict: Verdict, view: &mut View) {
        let item = &mut self.items[step];
        let is_applied = matches!(item.stage, Stage::Applied | Stage::Finished);
        let matters = self.setting.waits() || !is_applied || self.schedule.is_awaited(step);
        if matters && item.verdict.as_ref() != Some(&verdict) {
            view.reporter.verdict(
                &item.id,
                verdict.state,
                &verdict.reason,
                verdict::rests_on_nodes(&item.id.kind),
            );
        }
        let state = verdict.state;
        item.verdict = Some(verdict);
        if state.passes() {
            self.open.remove(&step);
            self.pass(step, Gate::Ready);
        } else if matters {
            self.open.extend((self.setting.waits() || !is_applied).then_some(step));
            self.failed.extend((state == State::Failed).then_some(step));
        }
    }
}
