//! What becomes of an object once it is applied.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    GroupKind, Json, ObjectId, admission,
    desired::DIGEST_ANNOTATION,
    event::Action,
    kinds,
    plan::{Gate, StepId},
    pod_spec,
    verdict::{self, State, Verdict},
};
use tokio::time::Instant;

use super::{Applier, OPERATOR_GRACE, PlannedObject, Stage};
use crate::engine::view::{ClusterView, NotSynced, ProbeOptions};

/// How long a workload that may register webhooks gets to do so, once it is ready and at the most.
const REGISTERING: Duration = Duration::from_secs(10);
const MAX_REGISTERING: Duration = Duration::from_secs(120);

impl Applier {
    pub(super) fn applied(&mut self, step: StepId, action: Action, reason: &str, view: &ClusterView) {
        let item = &mut self.items[step];
        // A later write in the same run only brings its config digests up to date.
        let is_first = item.past.written_at.is_none() && item.past.ready_at.is_none();
        (item.stage, item.hint, item.past.lacking_since, item.past.differs_at) =
            (Stage::Applied, None, None, None);
        if self.setting.mode.writes() && (is_first || !reason.is_empty()) {
            view.reporter.object(&item.id, action, reason);
        }
        if is_first {
            item.verdict = None;
            item.past.may_be_old_failure =
                action == Action::Unchanged && !matches!(item.id.kind.pair(), kinds::JOB | kinds::POD);
        }
        if action != Action::Unchanged {
            (self.has_written, self.last_stir, item.past.written_at) =
                (true, Instant::now(), Some(Instant::now()));
        }
        if !self.must_be_ready(step) {
            self.open.remove(&step);
        }
        self.agenda.push_back(step);
        self.pass(step, Gate::Applied);
    }

    pub(super) fn evaluate(&mut self, step: StepId, view: &mut ClusterView) {
        if self.live(step, view).is_some_and(pod_spec::has_made_a_pod) {
            self.pass(step, Gate::Created);
        } else if self.is_deadlocked(step, view) {
            return;
        }
        let Some(mut verdict) = self.observe(step, view) else {
            // What cannot be seen is not ready, whatever it last was.
            return self.open.extend(self.must_be_ready(step).then_some(step));
        };
        let item = &mut self.items[step];
        item.past.may_be_old_failure &= verdict.state == State::Failed;
        match interference(item, &verdict, view) {
            Some(_) if !self.setting.mode.writes() => return self.look_again(step),
            Some(reason) => verdict = Verdict::failed(reason),
            // What this run changed may be the cure.
            None if item.past.may_be_old_failure && self.has_written => verdict.state = State::Pending,
            None => {}
        }
        if item.verdict.as_ref().is_some_and(|earlier| earlier.state == State::Pending)
            && item.id.kind.group == "apps"
        {
            self.last_start = Some(Instant::now());
        }
        if verdict.state.passes() {
            item.past.ready_at.get_or_insert_with(Instant::now);
            if item.id.kind.pair() == kinds::JOB && verdict.state == State::Ready {
                item.stage = Stage::Finished;
            }
            match self.has_current_config(step, view) {
                Ok(true) => {}
                Ok(false) => return self.look_again(step),
                Err(NotSynced) => return self.open.extend([step]),
            }
        }
        self.conclude(step, verdict, view);
        if self.schedule.is_awaited_at(step, Gate::Registered) && self.has_had_time_to_register(step, view) {
            self.pass(step, Gate::Registered);
        }
    }

    fn look_again(&mut self, step: StepId) {
        self.items[step].stage = Stage::Due;
        self.open.insert(step);
        self.agenda.push_back(step);
    }

    fn observe(&self, step: StepId, view: &ClusterView) -> Option<Verdict> {
        let PlannedObject { id, place, past, .. } = &self.items[step];
        let mut inquiry = ProbeOptions { may_probe: false, examples: &self.plan.objects };
        if let Some(backend) = self.plan.exemptions.backends.get(&step) {
            if !self.matters(step) {
                return None;
            }
            let is_new = |step: &StepId| self.items[*step].past.written_at.is_some();
            inquiry.may_probe = is_new(&step) || backend.exempt.iter().any(is_new);
            // Until then an old pod might answer, with old rules.
            let is_starting =
                |item: &&PlannedObject| !item.verdict.as_ref().is_some_and(|verdict| verdict.state.passes());
            let starting = backend.workloads.iter().map(|step| &self.items[*step]).find(is_starting);
            let is_skipped =
                |body: &Value| body["webhooks"].items().iter().all(|webhook| view.skips(body, webhook));
            if let Some(workload) =
                starting.filter(|_| inquiry.may_probe && !is_skipped(&self.plan.objects[step].body))
            {
                return Some(Verdict::pending(format!("waits for its backend, {}", workload.id)));
            }
        }
        let verdict =
            view.evaluate_with(place.as_ref()?.feed, &(id.namespace.clone(), id.name.clone()), inquiry)?;
        if verdict.state == State::Ready
            && self.live(step, view).is_some_and(|live| Some(&live["status"]) == past.old_status.as_ref())
        {
            return Some(match past.written_at {
                Some(at) if at.elapsed() < OPERATOR_GRACE => {
                    Verdict::pending("its status is from before this change")
                }
                _ => {
                    Verdict::unverified(format!("its status is from before this change: {}", verdict.reason))
                }
            });
        }
        let is_hook_pod = self.plan.objects[step].hook.is_some() && id.kind.pair() == kinds::POD;
        if is_hook_pod
            && verdict.state == State::Ready
            && self.live(step, view).is_some_and(|pod| pod["status"]["phase"] != "Succeeded")
        {
            return Some(Verdict::pending("running"));
        }
        if self.setting.rehearse
            && verdict.state == State::Pending
            && needs_a_real_controller(&self.plan.objects[step].body)
        {
            return Some(Verdict::unverified(format!("rehearsal: {}", verdict.reason)));
        }
        Some(verdict)
    }

    fn has_had_time_to_register(&self, step: StepId, view: &ClusterView) -> bool {
        let PlannedObject { id, past, .. } = &self.items[step];
        let Some(written_at) = past.written_at.filter(|_| !view.reporter.is_simulated()) else { return true };
        let is_its_own = |webhook: &Value| {
            admission::service(webhook).is_some_and(|service| service["namespace"] == *id.namespace)
        };
        let has_registered = || {
            let configurations = view.configurations().ok().flatten().into_iter().flatten();
            configurations.flat_map(|configuration| configuration["webhooks"].items()).any(is_its_own)
        };
        written_at.elapsed() > MAX_REGISTERING
            || past.ready_at.is_some_and(|at| at.elapsed() > REGISTERING || has_registered())
    }

    /// A hook is part of the order, so it is waited for even when nothing else is.
    fn must_be_ready(&self, step: StepId) -> bool {
        self.setting.waits()
            || self.plan.objects[step].hook.as_ref().is_some_and(|hook| !hook.is_also_ordinary)
    }

    /// Stops judging the hooks whose delete policy now applies, and returns them.
    pub(in crate::engine) fn retire_hooks(&mut self, has_settled: bool) -> Vec<ObjectId> {
        let mut spent = Vec::new();
        for (item, hook) in self
            .items
            .iter_mut()
            .zip(&self.plan.objects)
            .filter_map(|(item, object)| Some((item, object.hook.as_ref()?)))
        {
            let has_failed = item.verdict.as_ref().is_some_and(|verdict| verdict.state == State::Failed);
            if (has_settled && hook.goes_on_success) || (has_failed && hook.goes_on_failure) {
                item.stage = Stage::Finished;
                spent.push(item.id.clone());
            }
        }
        spent
    }

    /// Whether anything depends on this object's verdict.
    fn matters(&self, step: StepId) -> bool {
        self.must_be_ready(step)
            || !matches!(self.items[step].stage, Stage::Applied | Stage::Finished)
            || self.schedule.is_awaited(step)
    }

    pub(super) fn conclude(&mut self, step: StepId, verdict: Verdict, view: &ClusterView) {
        let (matters, must_be_ready, state) = (self.matters(step), self.must_be_ready(step), verdict.state);
        let item = &mut self.items[step];
        if matters && item.verdict.as_ref() != Some(&verdict) {
            view.reporter.verdict(&item.id, state, &verdict.reason, verdict::rests_on_nodes(&item.id.kind));
        }
        item.verdict = Some(verdict);
        if state.passes() {
            self.open.remove(&step);
            self.pass(step, Gate::Ready);
        } else if matters {
            self.open.extend((must_be_ready || item.stage != Stage::Applied).then_some(step));
            self.failed.extend((state == State::Failed).then_some(step));
        }
    }
}

/// What someone else has done to an object since it was applied.
fn interference(item: &PlannedObject, verdict: &Verdict, view: &ClusterView) -> Option<&'static str> {
    let entry = view.cache[item.place.as_ref()?.feed].entry(&item.id.namespace, &item.id.name)?;
    if entry.object.uid() != item.uid {
        Some("someone else replaced it during the run")
    } else if entry.is_deleted && item.id.kind.pair() != kinds::JOB {
        Some("someone else deleted it, or took it out of this set, during the run")
    } else if entry.is_deleted && verdict.state == State::Pending {
        Some("it was deleted before it was seen to finish")
    } else {
        let is_other = entry.object.annotation(DIGEST_ANNOTATION).is_some_and(|now| now != item.digest);
        is_other.then_some("another run applied a different version of it")
    }
}

/// Whether only a controller in a pod could make this ready: an operator, a provisioner, a load balancer.
fn needs_a_real_controller(object: &Value) -> bool {
    let kind = GroupKind::of(object);
    let has_claims =
        pod_spec::template(object).is_some_and(|template| pod_spec::claims(template).next().is_some());
    !kinds::is_built_in(&kind)
        || matches!(kind.pair(), kinds::CLAIM | kinds::SERVICE)
        || has_claims
        || object["spec"]["volumeClaimTemplates"].is_array()
}
