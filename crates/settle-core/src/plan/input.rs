//! The objects of a plan, indexed for the rules that infer edges.

use std::collections::HashMap;

use serde_json::Value;

use super::{StepId, backend, rights::Subject};
use crate::{GroupKind, Json, Object, ObjectId, admission::Request, kinds};

pub(super) struct ObjectIndex<'a> {
    pub(super) objects: &'a [Object],
    pub(super) by_id: HashMap<&'a ObjectId, StepId>,
    by_kind: HashMap<(&'a str, &'a str), Vec<StepId>>,
    plurals: HashMap<&'a GroupKind, String>,
}

impl<'a> ObjectIndex<'a> {
    pub(super) fn new(objects: &'a [Object]) -> Self {
        let mut input =
            Self { objects, by_id: HashMap::new(), by_kind: HashMap::new(), plurals: HashMap::new() };
        for (step, object) in objects.iter().enumerate() {
            input.by_id.insert(&object.id, step);
            input.by_kind.entry(object.id.kind.pair()).or_default().push(step);
        }
        let defined: HashMap<GroupKind, &str> = input
            .of_kind(kinds::CRD)
            .map(|(_, crd)| (kinds::defined_by(&crd.body), crd.body["spec"]["names"]["plural"].text()))
            .collect();
        for kind in objects.iter().map(|object| &object.id.kind) {
            let plural = || {
                defined
                    .get(kind)
                    .map_or_else(|| kinds::conventional_plural(&kind.kind), |plural| (*plural).into())
            };
            input.plurals.entry(kind).or_insert_with(plural);
        }
        input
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

    pub(super) fn namespace_of(&self, object: &Object) -> Option<&'a Value> {
        self.find(kinds::NAMESPACE, "", &object.id.namespace).map(|step| &self.objects[step].body)
    }

    /// The Service that `reference` names, and the long-running workloads behind it.
    pub(super) fn behind(&self, reference: &Value) -> Vec<StepId> {
        let Some(service) =
            self.find(kinds::SERVICE, reference["namespace"].text(), reference["name"].text())
        else {
            return Vec::new();
        };
        let workloads = self.all().filter(|(_, object)| backend::selects(&self.objects[service], object));
        workloads.map(|(step, _)| step).chain([service]).collect()
    }

    pub(super) fn requests<'o>(&self, object: &'o Object) -> Vec<Request<'o>> {
        Request::all_for(&object.body, &object.id.namespace, &self.plurals[&object.id.kind])
    }

    pub(super) fn subject<'o>(&'o self, object: &'o Object) -> Subject<'o> {
        let ObjectId { kind, namespace, name } = &object.id;
        Subject { group: &kind.group, plural: &self.plurals[kind], namespace, name }
    }
}
