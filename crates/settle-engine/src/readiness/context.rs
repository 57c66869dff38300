//! Looks up the related objects that the rules for a kind need.

use serde_json::Value;
use settle_core::{
    Json,
    kinds::{self, CLAIM, CRD, DAEMON_SET, POD},
    pod_spec,
    verdict::{self, ClaimBinding, Context, Delegate, StatusContract},
};
use settle_kube::{ListQuery, Lookup, Resource};

use crate::view::{ClusterView, NotSynced};

const STORAGE_CLASS: (&str, &str) = ("storage.k8s.io", "StorageClass");
const EVENT: (&str, &str) = ("", "Event");
/// The binding mode of a class whose claims bind only once a pod uses them, and the reason of the event that says so.
const WAITS_FOR_POD: &str = "WaitForFirstConsumer";

/// Returns the context of an object, apart from its age.
pub(super) fn look_up(view: &ClusterView, resource: &Resource, object: &Value) -> Result<Context, NotSynced> {
    let mut context = Context::default();
    // This is asked for before any error is returned, so that the watches start together.
    let namespace = if resource.namespaced { view.namespace(object.namespace()) } else { Ok(None) };
    match resource.kind.pair() {
        DAEMON_SET if object["status"]["desiredNumberScheduled"].int() == 0 => {
            let nodes = view.get_or_watch(ListQuery::nodes_in_brief())?;
            context.has_nodes = nodes.map(|nodes| nodes.objects().any(has_joined));
        }
        CLAIM if object["status"]["phase"] == "Pending" => {
            context.claim_binding = claim_binding(view, object)?
        }
        _ if !kinds::is_built_in(&resource.kind) => {
            let name = format!("{}.{}", resource.plural, resource.kind.group);
            let crd = view.get_one(Resource::v1(CRD).in_namespace("").named(&name), &name)?;
            context.status_contract = crd.map(|crd| StatusContract::of(crd, &resource.version));
            if crd.is_some_and(Json::is_terminating) {
                context.deleted_with = Some("CRD");
            }
            context.delegate = delegate(view, resource, object)?;
        }
        _ => {}
    }
    if namespace?.is_some_and(Json::is_terminating) {
        context.deleted_with = Some("namespace");
    }
    Ok(context)
}

/// Looks up the object to which a custom resource has handed its work.
fn delegate(view: &ClusterView, own_resource: &Resource, object: &Value) -> Result<Delegate, NotSynced> {
    let Some(id) = verdict::delegate_of(object) else { return Ok(Delegate::Unknown) };
    let resource = match view.discovery.find(&id.kind, None) {
        Lookup::Served(resource) => resource.clone(),
        // Its CRD may have come since discovery, together with the object's own.
        Lookup::Missing | Lookup::Unavailable => Resource {
            plural: kinds::conventional_plural(&id.kind.kind),
            kind: id.kind.clone(),
            ..own_resource.clone()
        },
    };
    let Some(store) = view.get_or_watch(resource.in_namespace(&id.namespace).named(&id.name))? else {
        return Ok(Delegate::Unknown);
    };
    Ok(store.get(&id.namespace, &id.name).cloned().map_or(Delegate::Missing, Delegate::Found))
}

/// Returns when a claim that is not bound can be expected to bind.
fn claim_binding(view: &ClusterView, claim: &Value) -> Result<ClaimBinding, NotSynced> {
    let waits_for_pod = class_waits_for_pod(view, claim)?;
    if waits_for_pod == Some(false) {
        return Ok(ClaimBinding::Due);
    }
    let pods = view.get_or_watch(Resource::v1(POD).in_namespace(claim.namespace()))?;
    let mounts_it = |pod: &Value| pod_spec::claims(pod).any(|name| name == claim.name());
    Ok(match (waits_for_pod, pods.map(|pods| pods.objects().any(mounts_it))) {
        (_, Some(true)) => ClaimBinding::Due,
        (Some(true), Some(false)) => ClaimBinding::OnFirstUse,
        _ => ClaimBinding::Hidden,
    })
}

/// Returns whether a claim's class binds only once a pod uses the claim, or `None` if this user cannot find out.
fn class_waits_for_pod(view: &ClusterView, claim: &Value) -> Result<Option<bool>, NotSynced> {
    if let Some(classes) = view.get_or_watch(Resource::v1(STORAGE_CLASS).in_namespace(""))? {
        let class = classes.get("", claim["spec"]["storageClassName"].text());
        return Ok(Some(class.is_some_and(|class| class["volumeBindingMode"] == WAITS_FOR_POD)));
    }
    // Classes are cluster-scoped, but the controller also says in the claim's own namespace why it waits.
    let events =
        Resource::v1(EVENT).in_namespace(claim.namespace()).with_fields(format!("reason={WAITS_FOR_POD}"));
    let is_about_it = |event: &Value| event["involvedObject"]["uid"] == claim.uid();
    Ok(view.get_or_watch(events)?.map(|events| events.objects().any(is_about_it)))
}

/// Returns true once DaemonSets count this node. A new node is tainted until it is ready, and they ignore it meanwhile.
fn has_joined(node: &Value) -> bool {
    !node["spec"]["taints"].items().iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
}
