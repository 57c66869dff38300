//! Checks that a Service's endpoints have caught up with its pods.
//!
//! A rollout can be complete while the endpoints still name the old pod, or do not name the new one. A request that is
//! sent at that moment fails, or gets the old release.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use settle_core::{
    Json, endpoints, kinds, selector,
    verdict::{State, Verdict},
};
use settle_kube::{Resource, cache::CachedObject};

use super::pods::Pods;
use crate::view::{ClusterView, NotSynced};

/// How long the endpoints are given to follow a change.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);
/// They usually take milliseconds, so for this long there is no verdict to report.
const USUAL_LAG: Duration = Duration::from_secs(1);

/// Returns the verdict on a Service once its endpoints are taken into account. Unless the run `can_wait`, a pending verdict
/// would be its last word, so it gets none until the endpoints have had their time.
pub(super) fn allow_for_endpoints(
    view: &ClusterView,
    pods: &Pods,
    service: &Value,
    verdict: Verdict,
    can_wait: bool,
) -> Result<Verdict, NotSynced> {
    let has_no_pods = selector::of_pods(service).is_none() || service["spec"]["type"] == "ExternalName";
    if has_no_pods || verdict.is_waived || view.has_simulated_nodes {
        return Ok(verdict);
    }
    // Both watches are asked for before either error is returned, so that they start together.
    let slices = view.select(
        Resource::v1(kinds::ENDPOINT_SLICE).in_namespace(service.namespace()),
        &json!({"matchLabels": {endpoints::SERVICE_LABEL: service.name()}}),
    );
    let selected = view.pods_of(service);
    if verdict.state != State::Ready {
        return Ok(verdict);
    }
    let (Some(slices), Some(selected)) = (slices?, selected?) else { return Ok(verdict) };

    // A slice that someone else has added to the Service has no owner, and may name any pod.
    let is_own =
        |slice: &&CachedObject| slice.object.controller().is_some_and(|owner| owner["uid"] == service.uid());
    let slices: Vec<&CachedObject> = slices.entries().filter(is_own).collect();
    let listed: BTreeSet<&str> = slices
        .iter()
        .flat_map(|slice| endpoints::ready(&slice.object))
        .filter_map(|endpoint| endpoint["targetRef"]["name"].as_str())
        .collect();
    let ready: BTreeSet<&str> = pods
        .among(&selected)
        .into_iter()
        .filter(|pod| pod.summary.is_ready)
        .map(|pod| pod.name.as_str())
        .collect();

    let lists_every_pod = service["spec"]["publishNotReadyAddresses"] == true;
    let difference = match (ready.difference(&listed).next(), listed.difference(&ready).next()) {
        (Some(pod), _) => format!("its endpoints lack pod/{pod}, which is ready"),
        (None, Some(pod)) if !lists_every_pod => {
            format!("its endpoints still have pod/{pod}, which is not ready")
        }
        _ => return Ok(verdict),
    };
    let quiet_for =
        slices.into_iter().chain(selected.entries()).map(|entry| view.now() - entry.changed_at).min();
    match quiet_for.filter(|time| *time < CATCH_UP_TIMEOUT) {
        Some(time) if can_wait && time >= USUAL_LAG => Ok(Verdict::pending(difference)),
        Some(_) => Err(NotSynced),
        None => Ok(Verdict::unverified(difference)),
    }
}
