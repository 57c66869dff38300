//! Gives the verdict on an object that has been applied, in the light of what this run did to it.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    GroupKind, Json, admission,
    change::{Fingerprint, Interference, Remnant},
    desired::DIGEST_ANNOTATION,
    kinds,
    plan::StepId,
    pod_spec,
    verdict::{State, Verdict},
};

use super::{
    config::ConfigTracker,
    objects::{PlannedObject, PlannedObjects},
    state::{Applied, ObjectEvent, Reason},
};
use crate::{
    readiness::Evaluator,
    view::{ClusterView, NotSynced},
    webhooks::{self, ProbeOptions},
};

/// How long an operator gets to write a status, after it has become ready or after its resource has changed.
pub(super) const OPERATOR_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// How long a workload that may register webhooks gets to do so once it is ready.
const REGISTRATION_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// How long such a workload holds back other objects at the most, even if it never becomes ready.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns the event that follows from looking at an applied object.
pub(super) fn observe(
    step: StepId,
    objects: &PlannedObjects,
    configs: &mut ConfigTracker,
    evaluator: &Evaluator,
) -> ObjectEvent {
    let object = &objects[step];
    let (Some(applied), Some(verdict)) = (object.state.last_applied(), evaluate(step, objects, evaluator))
    else {
        return ObjectEvent::Unobservable;
    };
    let mut verdict = refine(verdict, step, applied, objects, &evaluator.view);
    match interference(object, applied, &verdict, &evaluator.view) {
        Some(reason) if objects.options.mode.writes() => return ObjectEvent::Undone(reason),
        Some(_) => return ObjectEvent::MayHaveDrifted,
        None => {}
    }
    if let Some(live) = object.live(&evaluator.view).filter(|_| objects.must_be_ready(step)) {
        let fingerprint = Fingerprint::of(live);
        if !applied.fingerprint.has_same_fields(fingerprint) {
            return ObjectEvent::MayHaveDrifted;
        }
        match applied.fingerprint.change_to_pods(fingerprint, live).filter(|_| objects.options.mode.writes())
        {
            Some(Interference::Overwritten(text)) => {
                let hint = "put the addition in the manifest or remove it; Settle leaves it as it is";
                return ObjectEvent::Rejected(Reason { text, hint: Some(hint.into()) });
            }
            Some(Interference::Adjusted(text)) if verdict.state == State::Ready => {
                verdict = Verdict::unverified(format!("{text}: {}", verdict.reason));
            }
            _ => {}
        }
    }
    if !verdict.releases_dependents() {
        return ObjectEvent::Evaluated(verdict);
    }
    match configs.is_up_to_date(step, objects, &evaluator.view) {
        Ok(true) => ObjectEvent::Evaluated(verdict),
        Ok(false) => ObjectEvent::ConfigChanged,
        Err(NotSynced) => ObjectEvent::Unobservable,
    }
}

/// Returns true once a workload that may register webhooks has done so, or has had its chance.
pub(super) fn has_had_time_to_register(object: &PlannedObject, view: &ClusterView) -> bool {
    let Some(Applied { written_at: Some(written_at), ready_at, .. }) = object.state.last_applied() else {
        // A workload that this run has not changed has had its chance before.
        return true;
    };
    if view.has_simulated_nodes || view.now() - *written_at > REGISTRATION_TIMEOUT {
        return true;
    }
    let is_in_its_namespace = |webhook: &Value| {
        admission::service(webhook).is_some_and(|service| service["namespace"] == *object.id.namespace)
    };
    let has_registered = || {
        let configurations = webhooks::live_configurations(view).ok().flatten().unwrap_or_default();
        configurations
            .iter()
            .flat_map(|configuration| configuration["webhooks"].items())
            .any(is_in_its_namespace)
    };
    ready_at.is_some_and(|ready_at| view.now() - ready_at > REGISTRATION_GRACE_PERIOD || has_registered())
}

/// Returns the verdict on the live object. A webhook configuration is probed if this run has changed it or its backend,
/// or if an earlier run has left it unproved.
fn evaluate(step: StepId, objects: &PlannedObjects, evaluator: &Evaluator) -> Option<Verdict> {
    let object = &objects[step];
    let mut probes = ProbeOptions { may_register: false, examples: &objects.plan.objects };
    if let Some(backend) = objects.plan.exemptions.backends.get(&step) {
        if !objects.verdict_matters(step) {
            return None;
        }
        let is_unproved = object.live(&evaluator.view).is_some_and(admission::is_unproved);
        probes.may_register = object.was_written()
            || backend.exempt.iter().any(|step| objects[*step].was_written())
            || (is_unproved && objects.options.mode.writes());

        // Until the backend has rolled out, an old pod might answer the probe.
        let manifest = &objects.plan.objects[step].body;
        let is_skipped =
            manifest["webhooks"].items().iter().all(|webhook| evaluator.prober.skips(manifest, webhook));
        let starting = backend
            .workloads
            .iter()
            .map(|step| &objects[*step])
            .find(|workload| !workload.releases_dependents());
        if let Some(workload) = starting
            && probes.may_register
            && !is_skipped
        {
            return Some(Verdict::pending(format!("waits for its backend, {}", workload.id)));
        }
    }
    evaluator.evaluate(object.store?, &object.key(), probes)
}

/// Corrects a verdict by what only this run knows about the object.
fn refine(
    verdict: Verdict,
    step: StepId,
    applied: &Applied,
    objects: &PlannedObjects,
    view: &ClusterView,
) -> Verdict {
    let manifest = &objects.plan.objects[step];
    if verdict.state == State::Pending && objects.options.rehearse && needs_a_real_controller(&manifest.body)
    {
        return Verdict::unverified(format!("rehearsal: {}", verdict.reason));
    }
    let Some(live) = objects[step].live(view).filter(|_| verdict.releases_dependents() && !verdict.is_waived)
    else {
        return verdict;
    };

    let is_recent = applied.written_at.is_some_and(|at| view.now() - at < OPERATOR_GRACE_PERIOD);
    match applied.remnant.as_ref().filter(|remnant| remnant.is_in(live)) {
        Some(Remnant::Status(_)) if is_recent => {
            return Verdict::pending("its status is from before this change");
        }
        Some(Remnant::Status(_)) if verdict.state == State::Ready => {
            return Verdict::unverified(format!("its status is from before this change: {}", verdict.reason));
        }
        Some(Remnant::Containers(_)) if !view.has_simulated_nodes => {
            return Verdict::pending("still runs its old image");
        }
        Some(Remnant::Pods) if verdict.state == State::Ready => {
            return Verdict::unverified(format!(
                "{}, which keep the old template until you delete them",
                verdict.reason
            ));
        }
        _ => {}
    }
    if let Some(adjustment) = applied.adjustment.as_ref().filter(|_| verdict.state.passes()) {
        return Verdict::unverified(format!("{adjustment}: {}", verdict.reason));
    }
    // A pod that is a chart's hook must run to its end, as a Job must.
    let is_hook_pod = manifest.hook.is_some() && manifest.id.kind.pair() == kinds::POD;
    if is_hook_pod && live["status"]["phase"] != "Succeeded" {
        return Verdict::pending("running");
    }
    verdict
}

/// Says what someone else has done to an object since this run applied it, if anything.
fn interference(
    object: &PlannedObject,
    applied: &Applied,
    verdict: &Verdict,
    view: &ClusterView,
) -> Option<&'static str> {
    let entry = view.stores[object.store?].entry(&object.id.namespace, &object.id.name)?;
    if entry.object.uid() != applied.uid {
        Some("someone else replaced it during the run")
    } else if entry.is_deleted && object.id.kind.pair() != kinds::JOB {
        Some("someone else deleted it, or removed Settle's label from it, during the run")
    } else if entry.is_deleted && verdict.state == State::Pending {
        Some("it was deleted before it was seen to finish")
    } else if entry.object.annotation(DIGEST_ANNOTATION).is_some_and(|digest| digest != applied.digest) {
        Some("another run applied a different version of it")
    } else {
        None
    }
}

/// Returns true if only a controller in a pod could make this object ready: an operator, a provisioner of volumes or a
/// load balancer.
fn needs_a_real_controller(manifest: &Value) -> bool {
    let kind = GroupKind::of(manifest);
    let mounts_a_claim =
        pod_spec::template(manifest).is_some_and(|template| pod_spec::claims(template).next().is_some());
    !kinds::is_built_in(&kind)
        || matches!(kind.pair(), kinds::CLAIM | kinds::SERVICE)
        || mounts_a_claim
        || manifest["spec"]["volumeClaimTemplates"].is_array()
}
