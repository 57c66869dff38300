//! The requests of a rollout, and what their answers mean.

use std::time::Duration;

use settle_core::{Result, desired::Desired, event::Action, kinds, plan::Step, verdict::Verdict};
use settle_kube::{
    ApiError, Written,
    retry::{self, Meaning},
};
use settle_providers::local::NO_CONTAINERS;
use tokio::time::{Instant, timeout_at};

use super::{Rollout, Stage};
use crate::engine::{IN_FLIGHT, view::View};

/// How long API servers may still check resources against the schema that a CRD had before.
const SCHEMA_RELOAD: Duration = Duration::from_secs(3);

pub(in crate::engine) type Answer = (Step, Result<Written, ApiError>);

impl Rollout {
    /// Safe to cancel.
    pub(in crate::engine) async fn answer(&mut self) -> Answer {
        crate::engine::next(&mut self.requests).await
    }

    pub(in crate::engine) fn on_answer(&mut self, (step, answer): Answer, view: &mut View) {
        match answer {
            Ok(written) => self.on_written(step, written, view),
            Err(error) => self.on_refusal(step, &error, view),
        }
        self.work(view);
    }

    /// Hears the answers to the writes in flight, so that the summary counts them.
    pub(in crate::engine) async fn wind_down(&mut self, view: &mut View, until: Instant) {
        self.is_stopping = true;
        while !self.requests.is_empty()
            && let Ok(answer) = timeout_at(until, self.answer()).await
        {
            self.on_answer(answer, view);
        }
    }

    pub(super) fn send_writes(&mut self, view: &View) {
        while !self.has_failed()
            && !self.is_stopping
            && self.requests.len() < IN_FLIGHT
            && let Some((step, desired)) = self.queue.pop_front()
        {
            let Some(place) = &self.items[step].place else { continue };
            let (client, resource) = (view.client.clone(), place.resource.clone());
            self.requests.spawn(async move {
                (step, redact(&desired, client.apply(&resource, desired.body()).await))
            });
        }
    }

    fn on_written(&mut self, step: Step, written: Written, view: &mut View) {
        let Written { object, created, warnings } = written;
        let item = &mut self.items[step];
        let Some(place) = &item.place else { return };
        for warning in warnings.into_iter().filter(|warning| self.warned.insert(warning.clone())) {
            view.reporter.warn(format!("{}: {warning}", item.id));
        }
        if item.id.kind.pair() == kinds::CRD {
            view.expect_new_kind();
            if !created {
                self.redefined.insert(kinds::defined_by(&object), Instant::now());
            }
        }
        item.uid = object["metadata"]["uid"].clone();
        view.cache.offer(place.feed, object);
        let created = created || self.setting.begun.contains(&item.id);
        self.applied(step, if created { Action::Created } else { Action::Updated }, view);
    }

    pub(super) fn on_refusal(&mut self, step: Step, error: &ApiError, view: &mut View) {
        let item = &mut self.items[step];
        let reason = error.to_string();
        item.stage = Stage::Paused { until: Instant::now() + item.backoff.pause() };
        item.hint = error.while_trying_to("apply").hint;

        let has_new_schema =
            self.redefined.get(&item.id.kind).is_some_and(|time| time.elapsed() < SCHEMA_RELOAD);
        if retry::meaning(error) == Meaning::WebhookDown && reason.contains(NO_CONTAINERS) {
            let webhook = reason.split('"').nth(1).unwrap_or_default();
            item.hint = Some("apply it to a cluster with real nodes".into());
            self.refuse(
                step,
                format!("the webhook {webhook} is served by a pod, and simulated nodes run no containers"),
                view,
            );
        } else if retry::meaning(error) == Meaning::WebhookDown {
            self.conclude(step, Verdict::pending(reason), view);
        } else if retry::is_unmet_prerequisite(error) || has_new_schema {
            self.lacks(step, reason, view);
        } else if retry::is_lasting(error, item.refused_since.get_or_insert_with(Instant::now).elapsed()) {
            self.refuse(step, reason, view);
        }
    }
}

fn redact(desired: &Desired, mut answer: Result<Written, ApiError>) -> Result<Written, ApiError> {
    match &mut answer {
        Ok(written) => written.warnings.iter_mut().for_each(|warning| *warning = desired.redact(warning)),
        Err(ApiError::Status { message, .. }) => *message = desired.redact(message),
        Err(_) => {}
    }
    answer
}
