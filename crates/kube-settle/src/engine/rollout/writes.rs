//! The requests of a rollout, and what their answers mean.

use std::time::Duration;

use settle_core::{
    Json, admission, change::WritePolicy, desired::Desired, event::Action, kinds, plan::StepId, pod_spec,
    simulated_nodes::NO_CONTAINERS, verdict::Verdict,
};
use settle_kube::{
    Resource,
    retry::{self, RetryClass},
    write::{Outcome, Write, WriteError, WriteMode},
};
use tokio::time::{Instant, timeout_at};

use super::{Applier, Stage};
use crate::engine::{IN_FLIGHT, view::ClusterView};

/// How long API servers may still check resources against the schema that a CRD had before.
const SCHEMA_RELOAD: Duration = Duration::from_secs(3);

pub(in crate::engine) type WriteResult = (StepId, WriteMode, Result<Outcome, WriteError>);

/// Writes that are free to go leave in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    /// Pods take the longest to become ready.
    AwaitedWorkload,
    Other,
    /// What controllers do about it would only compete with the other writes.
    UnawaitedWorkload,
}

impl Applier {
    /// Safe to cancel.
    pub(in crate::engine) async fn answer(&mut self) -> WriteResult {
        crate::engine::next(&mut self.requests).await
    }

    pub(in crate::engine) fn on_answer(
        &mut self,
        (step, intent, answer): WriteResult,
        view: &mut ClusterView,
    ) {
        match answer {
            Ok(outcome) if intent == WriteMode::Inspect && outcome.action != Action::Unchanged => {
                let item = &mut self.items[step];
                let version = outcome.before.map(|live| live["metadata"]["resourceVersion"].clone());
                (item.stage, item.past.differs_at) = (Stage::Due, Some(version.unwrap_or_default()));
                self.agenda.push_back(step);
            }
            Ok(outcome) => self.on_written(step, outcome, view),
            Err(refusal) => self.on_refusal(step, refusal, view),
        }
        self.work(view);
    }

    /// Hears the answers to the writes in flight, so that the summary counts them.
    pub(in crate::engine) async fn wind_down(&mut self, view: &mut ClusterView, until: Instant) {
        self.is_stopping = true;
        while !self.requests.is_empty()
            && let Ok(answer) = timeout_at(until, self.answer()).await
        {
            self.on_answer(answer, view);
        }
    }

    pub(super) fn enqueue(&mut self, step: StepId, desired: Desired, intent: WriteMode) {
        self.items[step].stage = Stage::Writing;
        let urgency = match pod_spec::template(desired.body()) {
            None => Priority::Other,
            Some(_) if self.setting.waits() || self.schedule.is_awaited(step) => Priority::AwaitedWorkload,
            Some(_) => Priority::UnawaitedWorkload,
        };
        // The body is made again when its turn comes, so that a long queue holds no second copy of the input.
        self.queue.insert((urgency, step), (desired.config, intent));
    }

    pub(super) fn send_writes(&mut self, view: &ClusterView) {
        while !(self.is_stopping || (self.has_failed() && self.setting.mode.writes()))
            && self.requests.len() < IN_FLIGHT
            && let Some(((_, step), (config, intent))) = self.queue.pop_first()
        {
            let desired = self.desired_with(step, config);
            let (id, seems_new) = (self.items[step].id.clone(), self.live(step, view).is_none());
            let Some(resource) = self.items[step].place.as_ref().map(|place| place.resource.clone()) else {
                continue;
            };
            for missing in desired
                .config
                .iter()
                .flat_map(|config| config.missing())
                .filter(|_| intent == WriteMode::Apply)
            {
                self.warn_once(
                    format!(
                        "{id} needs {missing}, which is missing or lacks a key; its pods will wait for it"
                    ),
                    view,
                );
            }
            let has_controller = !seems_new && self.plan.has_controller_for(&id, &resource.plural);
            let policy = WritePolicy {
                owner_label: self.setting.owner_label.clone(),
                adopt: self.setting.adopt,
                is_autoscaled: false,
                has_controller,
            };
            let write = Write {
                client: view.client.clone(),
                resource,
                desired,
                policy,
                mode: intent,
                baselines: self.baselines(&id, view),
            };
            self.requests.spawn(async move {
                (step, intent, write.run(seems_new && intent == WriteMode::Apply).await)
            });
        }
    }

    fn on_written(&mut self, step: StepId, outcome: Outcome, view: &mut ClusterView) {
        let Outcome { mut action, reason, before, after, warnings, .. } = outcome;
        let item = &mut self.items[step];
        let Some(place) = &item.place else { return };
        for warning in warnings.into_iter().filter(|warning| self.warned.insert(warning.clone())) {
            view.reporter.warn(format!("{}: {warning}", item.id));
        }
        if item.id.kind.pair() == kinds::CRD {
            view.expect_new_kind();
            self.redefined
                .extend((action == Action::Updated).then(|| (kinds::defined_by(&after), Instant::now())));
        }
        // The next write must be held for it, however far behind the watch on all configurations is.
        if admission::is_configuration(&item.id.kind) {
            let all = view.cache.watch(Resource::v1(item.id.kind.pair()).in_namespace(""));
            view.cache.record_write(all, after.clone());
        }
        let has_new_spec = before
            .as_ref()
            .is_some_and(|before| before["metadata"]["generation"] != after["metadata"]["generation"]);
        if has_new_spec && !kinds::is_built_in(&item.id.kind) {
            item.past.old_status = after.get("status").cloned();
        }
        item.uid = after.uid().into();
        view.cache.record_write(place.feed, after);
        self.configs.remember(&item.id, before);
        if self.setting.begun.contains(&item.id) {
            action = Action::Created;
        }
        self.applied(step, action, &reason, view);
    }

    pub(super) fn on_refusal(&mut self, step: StepId, refusal: WriteError, view: &ClusterView) {
        let item = &mut self.items[step];
        let error = match refusal {
            WriteError::Server(error) => error,
            WriteError::Settle { reason, hint } => {
                item.hint = Some(hint);
                return self.refuse(step, reason, view);
            }
        };
        let reason = error.to_string();
        item.stage = Stage::Paused { until: Instant::now() + item.backoff.pause() };
        item.hint = error.while_trying_to("apply").hint;

        let has_new_schema =
            self.redefined.get(&item.id.kind).is_some_and(|time| time.elapsed() < SCHEMA_RELOAD);
        match retry::classify(&error) {
            RetryClass::WebhookDown if self.setting.rehearse && reason.contains("conversion webhook") => {
                self.leave_out(step, "not applied, since no pod could convert its version", view);
            }
            RetryClass::WebhookDown if reason.contains(NO_CONTAINERS) => {
                let verdict = self.never_served(step, reason.split('"').nth(1).unwrap_or_default());
                self.refuse(step, verdict.reason, view);
            }
            RetryClass::WebhookDown if self.is_deadlocked(step, view) => {}
            RetryClass::WebhookDown => self.conclude(step, Verdict::pending(reason), view),
            _ if retry::is_unmet_prerequisite(&error) || has_new_schema => self.lacks(step, reason, view),
            _ if retry::is_lasting(
                &error,
                self.items[step].past.refused_since.get_or_insert_with(Instant::now).elapsed(),
            ) =>
            {
                self.refuse(step, reason, view)
            }
            _ => {}
        }
    }
}
