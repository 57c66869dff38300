//! Compares an object's manifest with the cache, and decides whether it needs a request.

use serde_json::Value;
use settle_core::{
    Json,
    change::Fingerprint,
    config_digest::ConfigDigests,
    desired::{DIGEST_ANNOTATION, Desired},
    event::Action,
    plan::StepId,
    rehearsal,
};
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
    let Some(store) = objects[step].store else { return Ok(without_kind(step, objects, view)) };
    match view.stores[store].sync_state() {
        SyncState::Synced => {}
        SyncState::Loading | SyncState::Lost(_) => return Err(NotSynced),
        SyncState::Refused(error) => return Ok(interpret_error(error, objects.options.rehearse)),
    }
    let config = configs.digests(step, objects, view)?;
    Ok(match objects[step].live(view) {
        Some(live) => compare_with_live(step, config, live, objects),
        None => compare_with_nothing(step, objects.desired(step, config), objects),
    })
}

fn compare_with_live(
    step: StepId,
    config: Option<ConfigDigests>,
    live: &Value,
    objects: &PlannedObjects,
) -> ObjectEvent {
    let may_write = objects.options.mode.writes();
    if live.is_terminating() {
        return ObjectEvent::NotApplied("an earlier one is still being deleted".into());
    }
    let version = live["metadata"]["resourceVersion"].text();
    let is_known_to_match =
        objects.options.matching_versions.get(&step).is_some_and(|known| **known == *version);
    if is_known_to_match && config.as_ref().is_none_or(|config| config.has_no_bearing_on(live)) {
        return unchanged(live);
    }
    let mut desired = objects.desired(step, config);
    // To a run that only looks, config digests matter only if they call for a restart.
    if !may_write && !desired.restarts(live) {
        desired.config = None;
    }
    if desired.is_met_by(live) {
        return unchanged(live);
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

/// Returns the event for an object that matches its manifest, and therefore has that manifest's digest.
fn unchanged(live: &Value) -> ObjectEvent {
    ObjectEvent::InCluster(InCluster {
        action: Action::Unchanged,
        reason: String::new(),
        uid: live.uid().into(),
        digest: live.annotation(DIGEST_ANNOTATION).unwrap_or_default().into(),
        fingerprint: Fingerprint::of(live),
        remnant: None,
    })
}

fn compare_with_nothing(step: StepId, desired: Desired, objects: &PlannedObjects) -> ObjectEvent {
    if objects.options.completed_jobs.get(&objects[step].id).is_some_and(|digest| digest == desired.digest())
    {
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
