//! Checks that a Service's endpoints have caught up with its pods.
//!
//! A rollout can be complete while the endpoints still name the old pod, or do not name the new one. A request that is
//! sent at that moment fails, or gets the old release.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;
use settle_core::{
    Json, endpoints, kinds,
    pod_summary::PodSummary,
    selector,
    verdict::{State, Verdict},
};
use settle_kube::{Resource, cache::Store};

use crate::view::{ClusterView, NotSynced};

/// How long the endpoints are given to follow a change. They usually take milliseconds, so meanwhile there is no verdict
/// to report.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns the verdict on a Service once its endpoints are taken into account.
pub(super) fn allow_for_endpoints(
    view: &ClusterView,
    service: &Value,
    verdict: Verdict,
) -> Result<Verdict, NotSynced> {
    let Some(selector) = selector::of_pods(service) else { return Ok(verdict) };
    if service["spec"]["type"] == "ExternalName" || verdict.is_waived || view.has_simulated_nodes {
        return Ok(verdict);
    }
    // Both watches are asked for before either error is returned, so that they start together.
    let slice_store =
        view.get_or_watch(Resource::v1(kinds::ENDPOINT_SLICE).in_namespace(service.namespace()));
    let pod_store = view.pods_of(service);
    if verdict.state != State::Ready {
        return Ok(verdict);
    }
    let (Some(slice_store), Some(pod_store)) = (slice_store?, pod_store?) else { return Ok(verdict) };

    // A slice that someone else has added to the Service has no owner, and may name any pod.
    let is_own = |slice: &&Value| slice.controller().is_some_and(|owner| owner["uid"] == service.uid());
    let slices: Vec<&Value> = slice_store.objects().filter(is_own).collect();
    let pods: Vec<&Value> =
        pod_store.objects().filter(|pod| selector::matches(&selector, &pod["metadata"]["labels"])).collect();
    let listed: BTreeSet<&str> = slices
        .iter()
        .copied()
        .flat_map(endpoints::ready)
        .filter_map(|endpoint| endpoint["targetRef"]["name"].as_str())
        .collect();
    let ready: BTreeSet<&str> =
        pods.iter().filter(|pod| PodSummary::of(pod).is_ready).map(|pod| pod.name()).collect();

    let lists_every_pod = service["spec"]["publishNotReadyAddresses"] == true;
    let difference = match (ready.difference(&listed).next(), listed.difference(&ready).next()) {
        (Some(pod), _) => format!("its endpoints lack pod/{pod}, which is ready"),
        (None, Some(pod)) if !lists_every_pod => {
            format!("its endpoints still have pod/{pod}, which is not ready")
        }
        _ => return Ok(verdict),
    };
    if has_changed_lately(view, slice_store, &slices) || has_changed_lately(view, pod_store, &pods) {
        return Err(NotSynced);
    }
    Ok(Verdict::unverified(difference))
}

fn has_changed_lately(view: &ClusterView, store: &Store, objects: &[&Value]) -> bool {
    let mut entries = objects.iter().filter_map(|object| store.entry(object.namespace(), object.name()));
    entries.any(|entry| view.now() - entry.changed_at < CATCH_UP_TIMEOUT)
}
