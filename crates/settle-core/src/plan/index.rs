//! Indexes the objects of a plan for the rules that infer edges.

use std::collections::HashMap;

use serde_json::Value;

use super::edge::StepId;
use crate::{GroupKind, Json, Object, ObjectId, admission::Request, kinds, pod_spec, selector};

/// The objects of a plan, with ways to find their steps by ID and by kind.
pub(super) struct ObjectIndex<'a> {
    pub(super) objects: &'a [Object],
    pub(super) by_id: HashMap<&'a ObjectId, StepId>,
    by_kind: HashMap<(&'a str, &'a str), Vec<StepId>>,
    /// The resource name of each kind in the input, from its CRD if that is in the input too.
    plurals: HashMap<&'a GroupKind, String>,
}

impl<'a> ObjectIndex<'a> {
    pub(super) fn new(objects: &'a [Object]) -> Self {
        let mut index =
            Self { objects, by_id: HashMap::new(), by_kind: HashMap::new(), plurals: HashMap::new() };
        for (step, object) in objects.iter().enumerate() {
            index.by_id.insert(&object.id, step);
            index.by_kind.entry(object.id.kind.pair()).or_default().push(step);
        }
        let defined: HashMap<GroupKind, &str> = index
            .of_kind(kinds::CRD)
            .map(|(_, crd)| (kinds::defined_by(&crd.body), crd.body["spec"]["names"]["plural"].text()))
            .collect();
        for kind in objects.iter().map(|object| &object.id.kind) {
            let plural = || {
                defined
                    .get(kind)
                    .map_or_else(|| kinds::conventional_plural(&kind.kind), |plural| (*plural).into())
            };
            index.plurals.entry(kind).or_insert_with(plural);
        }
        index
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (StepId, &'a Object)> + use<'a> {
        self.objects.iter().enumerate()
    }

    pub(super) fn find(&self, (group, kind): (&str, &str), namespace: &str, name: &str) -> Option<StepId> {
        self.by_id.get(&ObjectId::new(group, kind, namespace, name)).copied()
    }

    pub(super) fn of_kind(&self, kind: (&'a str, &'a str)) -> impl Iterator<Item = (StepId, &'a Object)> {
        self.by_kind.get(&kind).into_iter().flatten().map(|&step| (step, &self.objects[step]))
    }

    /// Returns the manifest of the object's Namespace, if that is in the input.
    pub(super) fn namespace_of(&self, object: &Object) -> Option<&'a Value> {
        self.find(kinds::NAMESPACE, "", &object.id.namespace).map(|step| &self.objects[step].body)
    }

    /// Returns the steps of the Service that `reference` names, and of the long-running workloads that it selects.
    pub(super) fn behind(&self, reference: &Value) -> Vec<StepId> {
        let Some(service) =
            self.find(kinds::SERVICE, reference["namespace"].text(), reference["name"].text())
        else {
            return Vec::new();
        };
        let workloads = self.all().filter(|(_, object)| selects(&self.objects[service], object));
        workloads.map(|(step, _)| step).chain([service]).collect()
    }

    /// Returns the admission requests that applying this object causes.
    pub(super) fn requests<'o>(&self, object: &'o Object) -> Vec<Request<'o>> {
        Request::all_for(&object.body, &object.id.namespace, &self.plurals[&object.id.kind])
    }

    /// Returns the resource name of a kind that is in the input, such as `deployments`.
    pub(super) fn plural(&self, kind: &GroupKind) -> &str {
        &self.plurals[kind]
    }
}

/// Returns true if a Service sends traffic to the pods of this workload. Jobs and CronJobs do not count.
pub(super) fn selects(service: &Object, workload: &Object) -> bool {
    if workload.id.namespace != service.id.namespace || workload.id.kind.group == "batch" {
        return false;
    }
    let Some(template) = pod_spec::template(&workload.body) else { return false };
    selector::of_pods(&service.body)
        .is_some_and(|selector| selector::matches(&selector, &template["metadata"]["labels"]))
}
