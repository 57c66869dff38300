//! Queues the requests that objects need, and interprets the server's answers.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use settle_core::{
    GroupKind, Json, ObjectId, admission,
    change::{self, Fingerprint, Remnant, WritePolicy},
    event::{Action, Reporter},
    kinds,
    plan::StepId,
    pod_spec, simulated_nodes,
};
use settle_kube::{
    ApiError, Resource,
    retry::{self, FailedWebhook, RetryClass},
    write::{Outcome, Write, WriteError, WriteMode},
};
use tokio::time::Instant;

use super::{
    config::ConfigTracker,
    objects::PlannedObjects,
    state::{Difference, InCluster, ObjectEvent, Reason, Refusal, Request},
    warnings::Warnings,
    webhook_check::served_by_simulated_pod,
};
use crate::{pacing::MAX_IN_FLIGHT, view::ClusterView};

/// How long after a CRD has changed an API server may still validate against its old schema.
const SCHEMA_RELOAD_TIME: Duration = Duration::from_secs(3);

/// A write that the event loop must make.
pub(crate) struct WriteRequest {
    pub(crate) step: StepId,
    pub(crate) id: ObjectId,
    pub(crate) write: Write,
}

/// How the write for a step ended.
pub(crate) struct WriteResult {
    pub(crate) step: StepId,
    pub(crate) outcome: Result<Outcome, WriteError>,
}

/// Queued writes are sent in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// A workload that the run waits for goes first, because pods take the longest to become ready.
    AwaitedWorkload,
    Other,
    /// A workload that nothing waits for goes last, because its controller's work would compete with the other writes.
    UnawaitedWorkload,
}

/// What must be remembered about a request until its answer comes.
struct InFlight {
    mode: WriteMode,
    digest: String,
}

/// The requests that are queued or in flight.
pub(super) struct WriteQueue {
    /// A request's body is built only when it is sent, so that a long queue holds no second copy of the input.
    queued: BTreeMap<(Priority, StepId), Request>,
    in_flight: HashMap<StepId, InFlight>,
    /// When this run last changed the CRD of each kind.
    schema_changes: HashMap<GroupKind, Instant>,
    warnings: Warnings,
}

impl WriteQueue {
    pub(super) fn new(reporter: &Reporter) -> Self {
        Self {
            queued: BTreeMap::new(),
            in_flight: HashMap::new(),
            schema_changes: HashMap::new(),
            warnings: Warnings::new(reporter),
        }
    }

    pub(super) fn push(&mut self, step: StepId, request: Request, objects: &PlannedObjects) {
        let is_awaited = objects.options.mode.needs_readiness() || objects.schedule.is_awaited(step);
        let priority = match pod_spec::template(&objects.plan.objects[step].body) {
            Some(_) if is_awaited => Priority::AwaitedWorkload,
            Some(_) => Priority::UnawaitedWorkload,
            None => Priority::Other,
        };
        self.queued.insert((priority, step), request);
    }

    pub(super) fn has_requests_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Returns the next request to send, unless the queue is empty or enough are in flight.
    pub(super) fn pop(
        &mut self,
        objects: &PlannedObjects,
        configs: &ConfigTracker,
        view: &ClusterView,
    ) -> Option<WriteRequest> {
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            return None;
        }
        let ((_, step), Request { mode, config }) = self.queued.pop_first()?;
        let object = &objects[step];
        let resource = object.resource(view)?.clone();
        if let (WriteMode::Apply, Some(config)) = (mode, &config) {
            for missing in config.missing() {
                let id = &object.id;
                self.warnings.warn_once(format!(
                    "{id} needs {missing}, which is missing or lacks a key; its pods will wait for it"
                ));
            }
        }

        let exists = object.live(view).is_some();
        let has_controller = exists && objects.plan.has_controller_for(&object.id, &resource.plural);
        let policy =
            WritePolicy::new(objects.options.owner_label.clone(), objects.options.adopt, has_controller);
        let desired = objects.desired(step, config);
        self.in_flight.insert(step, InFlight { mode, digest: desired.digest().into() });
        let baselines = configs.baselines(&object.id, objects, view);
        let seems_new = !exists && mode == WriteMode::Apply;
        let write = Write {
            resource,
            desired,
            policy,
            mode,
            baselines,
            autoscalers: objects.autoscalers.clone(),
            seems_new,
        };
        Some(WriteRequest { step, id: object.id.clone(), write })
    }

    /// Records the answer to a request in the cache, and returns the event for its object.
    pub(super) fn on_result(
        &mut self,
        WriteResult { step, outcome }: WriteResult,
        objects: &PlannedObjects,
        configs: &mut ConfigTracker,
        view: &mut ClusterView,
    ) -> Option<ObjectEvent> {
        let InFlight { mode, digest } = self.in_flight.remove(&step)?;
        let object = &objects[step];
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(WriteError::Settle { reason, hint }) => {
                return Some(ObjectEvent::Rejected(Reason { text: reason, hint: Some(hint) }));
            }
            Err(WriteError::Server(error)) => {
                let event = interpret_error(&error, objects.options.rehearse);
                return Some(self.allow_for_schema_reload(event, &object.id.kind, view.now()));
            }
        };
        if mode == WriteMode::Inspect && outcome.action != Action::Unchanged {
            let live = outcome.before.unwrap_or_default();
            let difference = Difference {
                resource_version: live["metadata"]["resourceVersion"].clone(),
                fingerprint: Fingerprint::of(&live),
                interference: change::interference(&outcome.after, &live),
            };
            if !live.is_null() {
                view.stores.record_write(object.store?, live, view.environment.now);
            }
            return Some(ObjectEvent::Differs(difference));
        }

        let Outcome { action, reason, before, after, warnings, .. } = outcome;
        for warning in warnings {
            self.warnings.warn_once_with_example(&object.id, &warning);
        }
        if object.id.kind.pair() == kinds::CRD {
            view.expect_new_kind();
            if action == Action::Updated {
                self.schema_changes.insert(kinds::defined_by(&after), view.now());
            }
        }
        if admission::is_configuration(&object.id.kind) {
            // The next write must be held for this webhook, however far behind the watch on all configurations is.
            let all = view.stores.watch(Resource::v1(object.id.kind.pair()).in_namespace(""));
            view.stores.record_write(all, after.clone(), view.environment.now);
        }

        let remnant = before.as_ref().and_then(|before| Remnant::of(before, &after));
        let action =
            if objects.options.created_early.contains(&object.id) { Action::Created } else { action };
        let uid = after.uid().to_owned();
        let fingerprint = Fingerprint::of(&after);
        view.stores.record_write(object.store?, after, view.environment.now);
        if let Some(before) = before {
            configs.remember_before(&object.id, before);
        }
        Some(ObjectEvent::InCluster(InCluster { action, reason, uid, digest, fingerprint, remnant }))
    }

    /// Makes any refusal of a resource worth a retry if this run has only just changed the resource's CRD.
    fn allow_for_schema_reload(&self, event: ObjectEvent, kind: &GroupKind, now: Instant) -> ObjectEvent {
        let is_reloading = self.schema_changes.get(kind).is_some_and(|time| now - *time < SCHEMA_RELOAD_TIME);
        match event {
            ObjectEvent::Refused(Refusal::Other { .. }, reason) if is_reloading => {
                ObjectEvent::Refused(Refusal::MissingPrerequisite, reason)
            }
            event => event,
        }
    }
}

/// Returns the event for an object whose write, or whose list, the server has answered with this error.
pub(super) fn interpret_error(error: &ApiError, is_rehearsal: bool) -> ObjectEvent {
    let reason = Reason { text: error.to_string(), hint: error.while_trying_to("apply").hint };
    if retry::classify(error) != RetryClass::WebhookDown {
        let refusal = if retry::is_unmet_prerequisite(error) {
            Refusal::MissingPrerequisite
        } else {
            Refusal::Other { grace_period: retry::grace_period(error) }
        };
        return ObjectEvent::Refused(refusal, reason);
    }
    let is_simulated = simulated_nodes::is_call_to_simulated_pod(&reason.text);
    match retry::failed_webhook(error) {
        Some(FailedWebhook::Conversion) if is_rehearsal => {
            ObjectEvent::Omitted("not applied, since no pod could convert its version")
        }
        Some(FailedWebhook::Conversion) if is_simulated => ObjectEvent::Rejected(Reason {
            text: "a pod would convert its version, and simulated nodes run no containers".into(),
            hint: Some("pass --rehearse to leave it out, or use real nodes".into()),
        }),
        Some(FailedWebhook::Admission { name }) if is_simulated => {
            ObjectEvent::Rejected(served_by_simulated_pod(&name))
        }
        _ => ObjectEvent::Refused(Refusal::WebhookDown, reason),
    }
}
