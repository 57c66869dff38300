//! Compares an object's manifest with the cache, and decides whether it needs a request.

use serde_json::Value;
use settle_core::{Json, change::Fingerprint, desired::Desired, event::Action, plan::StepId, rehearsal};
use settle_kube::{Lookup, cache::SyncState, write::WriteMode};

use super::{
    config::ConfigTracker,
    objects::PlannedObjects,
    state::{InCluster, ObjectEvent, Reason, Request},
    writes::interpret_error,
};
use crate::view::{ClusterView, NotSynced};

/// Returns the event that follows from comparing one object with the cluster.
pub(super) fn compare(
    step: StepId,
    objects: &PlannedObjects,
    configs: &ConfigTracker,
    view: &ClusterView,
) -> Result<ObjectEvent, NotSynced> {
    if objects.options.rehearse
        && let Some(reason) = rehearsal::omission(&objects.plan.objects[step])
    {
        return Ok(ObjectEvent::Omitted(reason));
    }
    let Some(watched) = &objects[step].watched else { return Ok(without_kind(step, objects, view)) };
    match view.stores[watched.store].sync_state() {
        SyncState::Synced => {}
        SyncState::Loading | SyncState::Lost(_) => return Err(NotSynced),
        SyncState::Refused(error) => return Ok(interpret_error(error, objects.options.rehearse)),
    }
    let desired = objects.desired(step, configs.digests(step, objects, view)?);
    Ok(match objects[step].live(view) {
        Some(live) => compare_with_live(step, desired, live, objects),
        None => compare_with_nothing(step, desired, objects),
    })
}

fn compare_with_live(
    step: StepId,
    mut desired: Desired,
    live: &Value,
    objects: &PlannedObjects,
) -> ObjectEvent {
    let may_write = objects.options.mode.writes();
    if live.is_terminating() {
        return ObjectEvent::NotApplied("an earlier one is still being deleted".into());
    }
    // To a run that only looks, config digests matter only if they call for a restart.
    if !may_write && !desired.restarts(live) {
        desired.config = None;
    }
    if desired.is_met_by(live) {
        return ObjectEvent::InCluster(InCluster {
            action: Action::Unchanged,
            reason: String::new(),
            uid: live.uid().into(),
            digest: desired.digest().into(),
            fingerprint: Fingerprint::of(live),
            remnant: None,
        });
    }

    // Someone else has changed an object that has this very manifest. Only its full `managedFields`, which the cache
    // does not keep, show whether the change was theirs to make.
    let is_known_to_differ = objects[step]
        .state
        .differs_at()
        .is_some_and(|version| may_write || *version == live["metadata"]["resourceVersion"]);
    if desired.was_applied_to(live) && !is_known_to_differ {
        return ObjectEvent::NeedsRequest(Request { mode: WriteMode::Inspect, config: desired.config });
    }
    if may_write {
        return ObjectEvent::NeedsRequest(Request { mode: WriteMode::Apply, config: desired.config });
    }
    ObjectEvent::NotApplied(match desired.stamped(Some(live)) {
        Ok((_, changed)) if !changed.is_empty() => {
            format!("has not been restarted since {} changed", changed.join(", "))
        }
        _ => "differs from its manifest".into(),
    })
}

fn compare_with_nothing(step: StepId, desired: Desired, objects: &PlannedObjects) -> ObjectEvent {
    let member = objects.options.inventory.members.get(&objects[step].id);
    if member.and_then(|member| member.completed.as_deref()) == Some(desired.digest()) {
        ObjectEvent::CompletedEarlier { digest: desired.digest().into() }
    } else if objects.options.mode.writes() {
        ObjectEvent::NeedsRequest(Request { mode: WriteMode::Apply, config: desired.config })
    } else {
        ObjectEvent::NotApplied("has not been applied".into())
    }
}

/// Returns the event for an object whose kind the cluster does not serve.
fn without_kind(step: StepId, objects: &PlannedObjects, view: &ClusterView) -> ObjectEvent {
    let manifest = &objects.plan.objects[step];
    let kind = &manifest.id.kind;
    let api_version = manifest.api_version();
    if objects.options.rehearse
        && let Some(reason) = rehearsal::omission_of_kind(kind, &objects.plan.objects)
    {
        return ObjectEvent::Omitted(reason);
    }
    if matches!(view.discovery.find(kind, Some(manifest.version())), Lookup::Unavailable) {
        return ObjectEvent::NotApplied(format!("the APIService for {api_version} does not answer"));
    }
    let hint = view
        .discovery
        .suggest(kind)
        .unwrap_or_else(|| "add its CRD, or what installs it, to the input".into());
    ObjectEvent::KindMissing(Reason {
        text: format!("the cluster does not serve the kind {} in {api_version}", kind.kind),
        hint: Some(hint),
    })
}
