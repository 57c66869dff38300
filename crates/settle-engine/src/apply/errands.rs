//! Finds the errands that a run needs done besides its writes: moving something out of an object's way, or noting
//! what must not be forgotten if the run is killed.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use settle_core::{
    Json, ObjectId, admission, handover::Handover, kinds, plan::StepId, pod_spec, stuck_rollout,
};

use super::{
    objects::PlannedObjects,
    state::{ObjectEvent, Refusal},
};
use crate::view::ClusterView;

/// One pod is replaced at most this often in a run. The controller may bring it back with the old revision.
const MAX_REPLACEMENTS: usize = 3;

/// Work that needs more than one request, or the inventory, and so is done beside the run.
#[derive(Debug)]
pub(crate) enum Errand {
    /// Prune the member that holds what the object with this id needs.
    HandOver(Handover, ObjectId),
    /// Delete this pod of this StatefulSet, whose rollout is stuck on it.
    ReplacePod { pod: ObjectId, set: ObjectId },
    /// Record that the Job with this id has completed with the manifest that has this digest.
    RecordCompletion { job: ObjectId, digest: String },
    /// Put the [`admission::UNPROVED_ANNOTATION`] on this live webhook configuration, or take it off.
    MarkUnproved { configuration: Value, is_unproved: bool },
}

/// The errands that have been asked for.
#[derive(Default)]
pub(super) struct Errands {
    new: Vec<Errand>,
    /// The members that have been asked to make way.
    asked: HashSet<ObjectId>,
    /// For each pod's id, the UIDs under which it has been replaced.
    replaced: HashMap<ObjectId, HashSet<String>>,
    /// The webhook configurations whose mark has been asked for, each with whether it is to be there.
    marks: HashMap<StepId, bool>,
}

impl Errands {
    pub(super) fn take_new(&mut self) -> Vec<Errand> {
        std::mem::take(&mut self.new)
    }

    /// Makes way for an object that the server has refused, if a handover explains that. The refusal is then worth waiting
    /// out, and the event that is returned says so.
    pub(super) fn on_refusal(
        &mut self,
        step: StepId,
        event: ObjectEvent,
        objects: &PlannedObjects,
    ) -> ObjectEvent {
        let ObjectEvent::Refused(refusal @ Refusal::Other { .. }, reason) = event else { return event };
        let mut refusal = refusal;
        for handover in objects
            .options
            .handovers
            .iter()
            .filter(|handover| handover.to == step && !handover.of.is_between_pods())
        {
            self.hand_over(handover, objects);
            refusal = Refusal::MissingPrerequisite;
        }
        ObjectEvent::Refused(refusal, reason)
    }

    /// Makes way for the pods of a workload that is not ready, if something of the set's own holds them up.
    pub(super) fn on_unready(&mut self, step: StepId, objects: &PlannedObjects, view: &ClusterView) {
        let handovers = objects.options.handovers.iter().filter(|handover| handover.to == step);
        let is_stateful = objects[step].id.kind.pair() == kinds::STATEFUL_SET;
        let is_concerned =
            objects.options.mode.writes() && (is_stateful || handovers.clone().next().is_some());
        let Some(workload) = objects[step].live(view).filter(|_| is_concerned) else { return };
        let pods = pods_of(workload, view);
        for handover in handovers.filter(|handover| pods.iter().any(|pod| handover.of.holds_up(pod))) {
            self.hand_over(handover, objects);
        }

        // One pod goes at a time, and the lowest ordinal first, since the controller brings them back in that order.
        let is_stuck = |pod: &&Value| {
            is_stateful && stuck_rollout::is_stuck_on(workload, pod, view.environment.server_time)
        };
        let is_waiting = pods.iter().any(|pod| {
            pod.is_terminating() && pod.controller().is_some_and(|owner| owner["uid"] == workload.uid())
        });
        if !is_waiting
            && let Some(pod) =
                pods.into_iter().filter(is_stuck).min_by_key(|pod| (pod.name().len(), pod.name()))
        {
            let id = ObjectId::new("", "Pod", pod.namespace(), pod.name());
            let uids = self.replaced.entry(id.clone()).or_default();
            if uids.len() < MAX_REPLACEMENTS && uids.insert(pod.uid().into()) {
                self.new.push(Errand::ReplacePod { pod: id, set: objects[step].id.clone() });
            }
        }
    }

    /// Has it recorded that a Job has completed, if the Job will delete itself.
    pub(super) fn on_completion(&mut self, step: StepId, objects: &PlannedObjects) {
        let object = &objects[step];
        if objects.options.mode.writes()
            && objects.deletes_itself(step)
            && let Some(applied) = object.state.last_applied()
        {
            self.new
                .push(Errand::RecordCompletion { job: object.id.clone(), digest: applied.digest.clone() });
        }
    }

    /// Has a webhook configuration marked for as long as its verdict is pending.
    pub(super) fn on_webhook_verdict(&mut self, step: StepId, objects: &PlannedObjects, view: &ClusterView) {
        let object = &objects[step];
        let (Some(verdict), Some(live)) = (&object.verdict, object.live(view)) else { return };
        let is_unproved = !verdict.state.passes();
        let was_unproved = self.marks.get(&step).copied().unwrap_or_else(|| admission::is_unproved(live));
        // A skipped or waived webhook has not been proved either.
        if objects.options.mode.writes() && is_unproved != was_unproved && !verdict.is_waived {
            self.marks.insert(step, is_unproved);
            self.new.push(Errand::MarkUnproved { configuration: live.clone(), is_unproved });
        }
    }

    fn hand_over(&mut self, handover: &Handover, objects: &PlannedObjects) {
        // An object that stays gives up what it holds in its own update.
        if objects.options.to_prune.contains(&handover.from) && self.asked.insert(handover.from.clone()) {
            self.new.push(Errand::HandOver(handover.clone(), objects[handover.to].id.clone()));
        }
    }
}

/// Returns the pods that a workload controls, as far as they are known. A Pod is its own.
fn pods_of<'a>(workload: &'a Value, view: &'a ClusterView) -> Vec<&'a Value> {
    if workload["kind"] == "Pod" {
        return vec![workload];
    }
    let id = ObjectId::of(workload);
    let mut pods = view.pods_of(workload).ok().flatten().map(|pods| pods.objects()).unwrap_or_default();
    pods.retain(|pod| pod_spec::workload_of(pod).as_ref() == Some(&id));
    pods
}
