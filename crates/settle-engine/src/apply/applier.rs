//! Drives the state machines of all the objects in a plan.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use settle_core::{
    ObjectId, admission,
    event::{Action, ChainLink, Reporter},
    kinds,
    plan::{Gate, Plan, StepId},
    pod_spec,
    verdict::{self, State, Verdict},
};
use settle_kube::{Health, write::WriteMode};
use tokio::time::Instant;

use super::{
    compare::compare,
    config::ConfigTracker,
    errands::{Errand, Errands},
    objects::{ApplierOptions, PlannedObject, PlannedObjects},
    observe::{OPERATOR_GRACE_PERIOD, has_had_time_to_register, observe},
    progress::Progress,
    state::{Effect, Facts, ObjectEvent, ObjectState, Refusal, next_state},
    tick_queue::TickQueue,
    timeline::Timeline,
    webhook_check::WebhookCheck,
    writes::{WriteQueue, WriteRequest, WriteResult},
};
use crate::{
    logs::LogSource,
    options::RunMode,
    readiness::Evaluator,
    view::{ClusterView, Dependents, ViewUpdate},
};

/// In a larger plan than this, the cache holds every object as text between two visits.
const MAX_DECODED_OBJECTS: usize = 2000;

/// Decides which objects to look at, feeds what it finds to their state machines, and carries out the effects.
pub(crate) struct Applier {
    objects: PlannedObjects,
    configs: ConfigTracker,
    webhooks: WebhookCheck,
    writes: WriteQueue,
    errands: Errands,
    timeline: Timeline,
    /// The objects that have come to be in the cluster, and whose pods the run has yet to look for logs in.
    newly_applied: Vec<LogSource>,
    reporter: Reporter,
    /// The objects to look at next.
    work_queue: VecDeque<StepId>,
    visiting: Option<StepId>,
    dependents: Dependents<StepId>,
    /// The objects that are not done. See [`ObjectState::is_done`].
    unfinished: BTreeSet<StepId>,
    /// The objects that have had a failed verdict while something depended on it.
    failed: BTreeSet<StepId>,
    /// Every object that [depends on time](depends_on_time), and others until a tick finds that they do not.
    timed: TickQueue,
    /// See [`Facts`] for these two.
    has_written: bool,
    last_progress: Instant,
    /// The last time that a workload, which may be an operator, was seen to be starting.
    last_workload_start: Option<Instant>,
}

impl Applier {
    /// Starts every watch, so that no list delays the object that needs it, and releases the objects that nothing holds
    /// back. A run that does not write has no order to keep, and releases them all.
    pub(crate) fn start(
        plan: Plan,
        options: ApplierOptions,
        evaluator: &mut Evaluator,
        reporter: &Reporter,
    ) -> Self {
        let steps = 0..plan.objects.len();
        let mut applier = Self {
            configs: ConfigTracker::new(&plan, reporter),
            timeline: Timeline::new(plan.objects.len()),
            newly_applied: Vec::new(),
            objects: PlannedObjects::new(plan, options),
            webhooks: WebhookCheck::new(reporter),
            writes: WriteQueue::new(reporter),
            errands: Errands::default(),
            reporter: reporter.clone(),
            work_queue: VecDeque::new(),
            visiting: None,
            dependents: Dependents::default(),
            unfinished: steps.clone().collect(),
            failed: BTreeSet::new(),
            timed: TickQueue::default(),
            has_written: false,
            last_progress: evaluator.view.now(),
            last_workload_start: None,
        };
        for step in steps.clone() {
            applier.objects.watch(step, &mut evaluator.view);
        }
        let writes = applier.objects.options.mode.writes();
        let first = if writes { applier.objects.schedule.roots().collect() } else { steps.collect() };
        applier.release(first, None, evaluator.view.now());
        applier.work(evaluator);
        applier
    }

    pub(crate) fn progress(&self) -> Progress<'_> {
        Progress {
            objects: &self.objects,
            unfinished: &self.unfinished,
            failed: &self.failed,
            timed: self.timed.steps(),
        }
    }

    /// Returns true if every object is done and, where readiness is asked for, every watch on them is live.
    pub(crate) fn is_done(&self, view: &ClusterView) -> bool {
        if !self.unfinished.is_empty() || !self.failed.is_empty() {
            return false;
        }
        if !self.objects.options.mode.needs_readiness() {
            return true;
        }
        self.objects.stores().all(|store| view.stores[store].is_synced())
            && !self.may_get_first_status(view.now())
    }

    pub(crate) fn has_writes_in_flight(&self) -> bool {
        self.writes.has_requests_in_flight()
    }

    /// Returns the next write to make, if any. Once an object has failed, nothing more is written.
    pub(crate) fn next_write(&mut self, view: &ClusterView) -> Option<WriteRequest> {
        if self.objects.options.mode.writes() && !self.failed.is_empty() {
            return None;
        }
        self.writes.pop(&self.objects, &self.configs, view)
    }

    pub(crate) fn take_errands(&mut self) -> Vec<Errand> {
        self.errands.take_new()
    }

    pub(crate) fn take_log_sources(&mut self) -> Vec<LogSource> {
        mem::take(&mut self.newly_applied)
    }

    /// Returns the chain of dependencies that has taken longest, unless the run has written nothing.
    pub(crate) fn slowest_chain(&self) -> Option<Vec<ChainLink>> {
        let link = |(step, time): (StepId, Duration)| ChainLink::new(self.objects[step].id.clone(), time);
        self.has_written.then(|| self.timeline.slowest_chain().into_iter().map(link).collect())
    }

    /// Looks again at the objects that have changed, and at those whose verdicts read something that has.
    pub(crate) fn on_update(&mut self, update: &ViewUpdate, evaluator: &mut Evaluator) {
        let mut steps = BTreeSet::new();
        for event in &update.events {
            steps.extend(self.objects.changed_by(event));
            steps.extend(self.configs.on_event(event, &evaluator.view));
        }
        if self.objects.options.mode == RunMode::Monitor {
            for &step in &steps {
                self.handle(step, ObjectEvent::MayHaveDrifted, evaluator.view.now());
            }
        }
        steps.extend(self.dependents.take_readers_of(&update.changed));
        if update.has_new_discovery {
            steps.extend((0..self.objects.len()).filter(|step| self.objects[*step].store.is_none()));
        }
        self.work_queue.extend(steps);
        self.work(evaluator);
    }

    pub(crate) fn on_write_result(&mut self, result: WriteResult, evaluator: &mut Evaluator) {
        let step = result.step;
        let view = &mut evaluator.view;
        let Some(event) = self.writes.on_result(result, &self.objects, &mut self.configs, view) else {
            return;
        };
        if matches!(&event, ObjectEvent::InCluster(outcome) if outcome.action != Action::Unchanged) {
            self.has_written = true;
            self.last_progress = view.now();
        }
        let event = self.errands.on_refusal(step, event, &self.objects);
        let deadlock = match event {
            ObjectEvent::Refused(Refusal::WebhookDown, _) => {
                self.webhooks.deadlock(step, &self.objects, view)
            }
            _ => None,
        };
        self.handle(step, deadlock.map_or(event, ObjectEvent::Rejected), view.now());
        self.work(evaluator);
    }

    /// Looks again at the objects that time alone can change.
    pub(crate) fn on_tick(&mut self, evaluator: &mut Evaluator) {
        let mut candidates = self.unfinished.iter().chain(self.timed.steps());
        let is_busy = candidates.any(|step| is_making_progress(&self.objects[*step]));
        // Time that is spent in an outage does not count against an object that waits for a prerequisite.
        if is_busy || evaluator.view.environment.health != Health::Ready {
            self.last_progress = evaluator.view.now();
        }
        let steps = self.timed.next_turn(|step| depends_on_time(step, &self.objects, &self.unfinished));
        self.work_queue.extend(steps);
        self.work(evaluator);
    }

    /// Stops evaluating the hooks whose delete policy now applies, and returns them so that they can be deleted.
    ///
    /// As with Helm, a hook that has succeeded goes even if the run has failed, since it would be in the way of Helm's next
    /// upgrade. It stays while another hook of its chart is still running, which may need it.
    pub(crate) fn retire_hooks(&mut self, has_succeeded: bool, now: Instant) -> Vec<ObjectId> {
        let manifests = &self.objects.plan.objects;
        let hooks =
            || manifests.iter().enumerate().filter_map(|(step, object)| Some((step, object.hook.as_ref()?)));
        let has_failed = |step: StepId| {
            self.objects[step].verdict.as_ref().is_some_and(|verdict| verdict.state == State::Failed)
        };
        let is_running = |step: StepId| {
            self.unfinished.contains(&step)
                && !has_failed(step)
                && self.objects[step].state.last_applied().is_some()
        };
        let is_spent = |step: StepId| {
            let is_needed = hooks()
                .any(|(other, _)| manifests[other].addon == manifests[step].addon && is_running(other));
            has_succeeded || (self.objects[step].has_passing_verdict() && !is_needed)
        };
        let steps: Vec<StepId> = hooks()
            .filter(|(step, hook)| {
                (hook.is_deleted_on_success && is_spent(*step))
                    || (hook.is_deleted_on_failure && has_failed(*step))
            })
            .map(|(step, _)| step)
            .collect();
        for &step in &steps {
            self.handle(step, ObjectEvent::Retired, now);
        }
        steps.into_iter().map(|step| self.objects[step].id.clone()).collect()
    }

    /// Visits objects until the work queue is empty, and records what each visit has read.
    fn work(&mut self, evaluator: &mut Evaluator) {
        while let Some(step) = self.work_queue.pop_front() {
            self.visiting = Some(step);
            match self.objects[step].state {
                ObjectState::Comparing(_) => self.visit_comparing(step, evaluator),
                ObjectState::AwaitingWebhook(_) => {
                    let blocked = self.webhooks.blocking_webhook(step, &self.objects, evaluator);
                    self.handle(step, blocked.unwrap_or(ObjectEvent::Retry), evaluator.view.now());
                }
                ObjectState::BackingOff { .. } => self.handle(step, ObjectEvent::Retry, evaluator.view.now()),
                ObjectState::Applied { .. } => self.visit_applied(step, evaluator),
                ObjectState::Blocked
                | ObjectState::Writing(_)
                | ObjectState::Finished(_)
                | ObjectState::Failed => {}
            }
            self.dependents.record(&step, evaluator.view.take_reads());
            // Encoding an object is worth it only if the cache is large, or while the run waits for the server anyway.
            let saves_memory = self.objects.len() > MAX_DECODED_OBJECTS || self.objects[step].was_written();
            if saves_memory && self.work_queue.front() != Some(&step) {
                self.objects[step].compact(&mut evaluator.view);
            }
        }
        self.visiting = None;
    }

    fn visit_comparing(&mut self, step: StepId, evaluator: &mut Evaluator) {
        self.objects.watch(step, &mut evaluator.view);
        if self.objects[step].store.is_none() {
            evaluator.view.rediscover();
        }
        let Ok(event) = compare(step, &self.objects, &self.configs, &evaluator.view) else { return };
        let blocked = match &event {
            ObjectEvent::NeedsRequest(request) if request.mode == WriteMode::Apply => {
                self.webhooks.blocking_webhook(step, &self.objects, evaluator)
            }
            _ => None,
        };
        self.handle(step, blocked.unwrap_or(event), evaluator.view.now());
    }

    fn visit_applied(&mut self, step: StepId, evaluator: &Evaluator) {
        let view = &evaluator.view;
        if self.objects[step].live(view).is_some_and(pod_spec::has_made_a_pod) {
            self.pass(step, Gate::Created, view.now());
        } else if let Some(reason) = self.webhooks.deadlock(step, &self.objects, view) {
            self.handle(step, ObjectEvent::Rejected(reason), view.now());
            return;
        }

        let event = observe(step, &self.objects, &mut self.configs, evaluator);
        let object = &self.objects[step];
        let is_starting = |verdict: &Verdict| verdict.state == State::Pending && !verdict.awaits_uptime;
        let was_pending = object.verdict.as_ref().is_some_and(is_starting);
        if was_pending && object.id.kind.group == "apps" {
            self.last_workload_start = Some(view.now());
        }
        let has_verdict = matches!(event, ObjectEvent::Evaluated(_));
        self.handle(step, event, view.now());
        match self.objects[step].state {
            ObjectState::Applied { is_ready: false, .. } => {
                self.errands.on_unready(step, &self.objects, view)
            }
            ObjectState::Finished(_) => self.errands.on_completion(step, &self.objects),
            _ => {}
        }
        if has_verdict && admission::is_configuration(&self.objects[step].id.kind) {
            self.errands.on_webhook_verdict(step, &self.objects, view);
        }
        if has_verdict
            && self.objects.schedule.is_awaited_at(step, Gate::Registered)
            && has_had_time_to_register(&self.objects[step], view)
        {
            self.pass(step, Gate::Registered, view.now());
        }
    }

    /// Takes one step of an object's state machine. This is the only place where an object's state changes.
    fn handle(&mut self, step: StepId, event: ObjectEvent, now: Instant) {
        let kind = self.objects[step].id.kind.pair();
        let facts = Facts {
            now,
            last_progress: self.last_progress,
            may_write: self.objects.options.mode.writes(),
            has_written: self.has_written,
            is_job: kind == kinds::JOB,
            is_pod: kind == kinds::POD,
        };
        let must_be_ready = self.objects.must_be_ready(step);
        let object = &mut self.objects[step];
        let from = object.state.name();
        let refusal = match &event {
            ObjectEvent::Refused(_, reason) => Some(reason.text.clone()),
            _ => None,
        };
        let (state, effects) = next_state(mem::take(&mut object.state), event, &facts);
        if state.name() != from {
            let _span = tracing::debug_span!("object", id = %object.id).entered();
            tracing::debug!(from, to = state.name(), refusal, "the state changed");
        }
        if state.is_done(must_be_ready) {
            if self.unfinished.remove(&step) {
                self.timeline.on_done(step, now);
            }
        } else {
            self.unfinished.insert(step);
        }
        object.state = state;
        self.timed.insert(step);

        for effect in effects {
            match effect {
                // The object that is being visited goes on at once, while its live object is still decoded.
                Effect::Revisit if self.visiting == Some(step) => self.work_queue.push_front(step),
                Effect::Revisit => self.work_queue.push_back(step),
                Effect::Send(request) => self.writes.push(step, request, &self.objects),
                Effect::ReportAction(action, reason) => {
                    self.reporter.object(&self.objects[step].id, action, &reason);
                    self.newly_applied.extend(self.objects.log_source(step, action));
                }
                Effect::ClearVerdict => {
                    self.objects[step].verdict = None;
                    self.objects[step].hint = None;
                }
                Effect::SetVerdict(verdict, hint) => self.set_verdict(step, verdict, hint),
                Effect::ReportOmission(verdict) => {
                    self.reporter.verdict(&self.objects[step].id, verdict.state, &verdict.reason, true);
                    self.objects[step].verdict = Some(verdict);
                }
                Effect::Pass(gate) => self.pass(step, gate, now),
            }
        }
    }

    fn set_verdict(&mut self, step: StepId, verdict: Verdict, hint: Option<String>) {
        let matters = self.objects.verdict_matters(step);
        let object = &mut self.objects[step];
        if matters && object.verdict.as_ref() != Some(&verdict) {
            self.reporter.verdict(
                &object.id,
                verdict.state,
                &verdict.reason,
                verdict::rests_on_nodes(&object.id.kind),
            );
        }
        if matters && verdict.state == State::Failed {
            self.failed.insert(step);
        }
        object.verdict = Some(verdict);
        object.hint = hint;
    }

    fn pass(&mut self, step: StepId, gate: Gate, now: Instant) {
        let freed = self.objects.schedule.pass(step, gate);
        self.release(freed, Some(step), now);
    }

    /// Starts the steps that `by` has freed. A milestone has nothing to do, so it passes at once and may free more.
    fn release(&mut self, steps: Vec<StepId>, by: Option<StepId>, now: Instant) {
        let mut steps = VecDeque::from(steps);
        while let Some(step) = steps.pop_front() {
            if self.objects.get(step).is_some() {
                self.timeline.on_release(step, by, now);
                self.handle(step, ObjectEvent::Released, now);
            } else {
                steps.extend(self.objects.schedule.pass(step, Gate::Ready));
            }
        }
    }

    /// Returns true if a custom resource has no status to go by, while an operator that has only just started may be
    /// about to write one.
    fn may_get_first_status(&self, now: Instant) -> bool {
        self.last_workload_start.is_some_and(|time| now - time < OPERATOR_GRACE_PERIOD)
            && self
                .progress()
                .verdicts()
                .any(|(id, verdict)| verdict.fails_strict() && !kinds::is_built_in(&id.kind))
    }
}

/// Returns true if an object can get further without any change in the cluster.
fn depends_on_time(step: StepId, objects: &PlannedObjects, unfinished: &BTreeSet<StepId>) -> bool {
    let object = &objects[step];
    match object.state {
        ObjectState::Comparing(_) => object.store.is_none(),
        ObjectState::BackingOff { .. } => true,
        ObjectState::Applied { .. } => {
            let is_ready = object.verdict.as_ref().is_some_and(|verdict| verdict.state == State::Ready);
            !is_ready || unfinished.contains(&step) || objects.schedule.is_awaited(step)
        }
        _ => false,
    }
}

/// Returns true if an object is being written or is starting, and so may yet install what another object lacks.
fn is_making_progress(object: &PlannedObject) -> bool {
    match &object.state {
        ObjectState::Writing(_) => !object.state.lacks_a_prerequisite(),
        ObjectState::AwaitingWebhook(_) => true,
        ObjectState::Applied { .. } => {
            let can_install =
                verdict::rests_on_nodes(&object.id.kind) || !kinds::is_built_in(&object.id.kind);
            can_install && !object.has_passing_verdict()
        }
        _ => false,
    }
}
