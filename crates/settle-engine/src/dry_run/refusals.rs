//! Decides whether a refusal in a dry run would last, or whether the run's own earlier writes could lift it.

use std::collections::HashMap;

use serde_json::Value;
use settle_core::{
    GroupKind, Object, crd_schema,
    desired::drop_nulls,
    event::Action,
    handover, kinds,
    plan::{Edge, Plan, StepId},
    pod_spec,
};
use settle_kube::{
    ApiError,
    retry::{self, Objector},
};

use super::predictor::{Prediction, Predictions};

/// What a run is going to write.
pub(super) struct Changes<'a> {
    plan: &'a Plan,
    predictions: &'a Predictions,
    prerequisites: Vec<Vec<Edge>>,
    /// The CRDs that are created or updated, by the kind that each defines.
    crds: HashMap<GroupKind, &'a Object>,
    /// The admission policies that the cluster has now.
    policies: &'a [Value],
    /// The run could give its own user new rights.
    may_gain_rights: bool,
}

impl<'a> Changes<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        predictions: &'a Predictions,
        policies: &'a [Value],
        may_gain_rights: bool,
    ) -> Self {
        let mut changes = Self {
            plan,
            predictions,
            prerequisites: plan.prerequisites(),
            crds: HashMap::new(),
            policies,
            may_gain_rights,
        };
        let crds = changes.all().filter(|object| object.id.kind.pair() == kinds::CRD);
        changes.crds = crds.map(|crd| (kinds::defined_by(&crd.body), crd)).collect();
        changes
    }

    /// Returns true if the object's CRD changes, so that the server's present idea of its kind says little.
    pub(super) fn redefine(&self, step: StepId) -> bool {
        self.crds.contains_key(&self.plan.objects[step].id.kind)
    }

    /// Returns what is wrong with an object by the schema that its CRD will have, if that CRD changes.
    pub(super) fn schema_violations(&self, step: StepId) -> Vec<String> {
        let object = &self.plan.objects[step];
        let Some(crd) = self.crds.get(&object.id.kind) else { return Vec::new() };
        let mut body = object.body.clone();
        drop_nulls(&mut body);
        // The server lets an update keep a value that a new schema forbids.
        let may_exist = !matches!(self.predictions[&step], Prediction::Unknown) && !self.creates(step);
        let may_be_mutated = self.before(step).any(|(_, earlier)| is_mutating(earlier));
        crd_schema::violations(&crd.body, &body, may_exist || may_be_mutated)
    }

    /// Returns true if `error` is a refusal of the object at `step` that nothing which the run writes could lift.
    pub(super) fn leave_standing(&self, error: &ApiError, step: StepId) -> bool {
        retry::objector(error).is_some_and(|objector| !self.may_sway(objector, step))
            && !self.include_parameter_of(error)
    }

    /// Returns true if a policy has made this refusal, and an object of the kind of its parameters changes.
    fn include_parameter_of(&self, error: &ApiError) -> bool {
        let refusing =
            self.policies.iter().filter(|policy| handover::has_refused(&error.to_string(), policy, ""));
        let mut parameter_kinds = refusing.map(|policy| GroupKind::of(&policy["spec"]["paramKind"]));
        parameter_kinds.any(|kind| self.all().any(|object| object.id.kind == kind))
    }

    /// Returns true if something that the run writes could make `objector` accept the object at `step`.
    fn may_sway(&self, objector: Objector, step: StepId) -> bool {
        let object = &self.plan.objects[step];
        let is_custom = !kinds::is_built_in(&object.id.kind);
        match objector {
            Objector::Schema => self.redefine(step),
            Objector::Validation => {
                self.redefine(step)
                    || (is_custom && self.before(step).any(|(_, earlier)| is_mutating(earlier)))
            }
            Objector::Rbac => {
                self.may_gain_rights && self.all().any(|other| other.id.kind.group == kinds::RBAC)
            }
            Objector::Policy => self.redefine(step) || self.all().any(|other| is_policy_for(other, object)),
            // A webhook can go by anything. Only an update of an object that merely holds settings is taken not to matter.
            Objector::Webhook => self.before(step).any(|(earlier_step, earlier)| {
                self.creates(earlier_step)
                    || !kinds::is_built_in(&earlier.id.kind)
                    || earlier.id.kind.pair() == kinds::CRD
                    || is_policy_for(earlier, object)
                    || pod_spec::template(&earlier.body).is_some()
            }),
            Objector::Allocator => false,
        }
    }

    fn creates(&self, step: StepId) -> bool {
        self.predictions[&step]
            .outcome()
            .map_or(self.predictions[&step].is_change(), |outcome| outcome.action == Action::Created)
    }

    fn all(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        let plan = self.plan;
        let changes = self.predictions.iter().filter(|(_, prediction)| prediction.is_change());
        changes.map(move |(step, _)| &plan.objects[*step])
    }

    /// Returns the changes that the order puts before `step`.
    fn before(&self, step: StepId) -> impl Iterator<Item = (StepId, &'a Object)> {
        let ancestors = Plan::ancestors(step, &self.prerequisites).into_iter();
        let changed = ancestors.filter(|step| self.predictions.get(step).is_some_and(Prediction::is_change));
        changed.map(|step| (step, &self.plan.objects[step]))
    }
}

/// Returns true for a mutating webhook or policy, and for a workload, which may register or serve one.
fn is_mutating(object: &Object) -> bool {
    object.id.kind.kind.starts_with("Mutating") || pod_spec::template(&object.body).is_some()
}

/// Returns true if the API server's own admission checks of `object` may read `other`.
fn is_policy_for(other: &Object, object: &Object) -> bool {
    match other.id.kind.pair() {
        (kinds::ADMISSION, _) | ("storage.k8s.io", "StorageClass") => true,
        ("scheduling.k8s.io", "PriorityClass") => object.id.kind.pair() == kinds::POD,
        kinds::NAMESPACE => other.id.name == object.id.namespace,
        ("", "LimitRange" | "ResourceQuota") => other.id.namespace == object.id.namespace,
        _ => false,
    }
}
