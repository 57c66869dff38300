//! Infers edges around the API server's extensions other than admission webhooks: APIServices, conversion
//! webhooks and admission policies.

use serde_json::Value;

use super::{
    draft::Draft,
    edge::{Gate::*, Reason, StepId},
    index::ObjectIndex,
};
use crate::{
    GroupKind, Json,
    admission::Request,
    kinds::{self, ADMISSION},
};

pub(super) fn add_edges(input: &ObjectIndex<'_>, draft: &mut Draft) {
    // An APIService without a backend breaks discovery for the whole cluster, so its backend goes first.
    for (step, api_service) in input.of_kind(kinds::API_SERVICE) {
        draft.wait(step, input.behind(&api_service.body["spec"]["service"]), Applied, Reason::Backend);
    }
    for (_, crd) in input.of_kind(kinds::CRD) {
        conversion(input, draft, &crd.body);
    }
    for (binding_kind, policy_kind) in [
        ("MutatingAdmissionPolicyBinding", "MutatingAdmissionPolicy"),
        ("ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"),
    ] {
        for (step, binding) in input.of_kind((ADMISSION, binding_kind)) {
            let name = binding.body["spec"]["policyName"].text();
            bound_policy(input, draft, step, input.find((ADMISSION, policy_kind), "", name));
        }
    }
}

/// Makes a CRD's resources wait for its conversion webhook. Only those in a version other than the stored one
/// go through it.
fn conversion(input: &ObjectIndex<'_>, draft: &mut Draft, crd: &Value) {
    let backend = input.behind(&crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]);
    let stored = crd["spec"]["versions"].items().iter().find(|version| version["storage"] == true);
    let kind = kinds::defined_by(crd);
    if let Some(stored) = stored
        && !backend.is_empty()
    {
        for (step, _) in
            input.all().filter(|(_, object)| object.id.kind == kind && stored["name"] != object.version())
        {
            draft.wait(step, backend.iter().copied(), Ready, Reason::Conversion);
        }
    }
}

/// Makes a policy binding wait for its policy and parameters, and the objects that it may check wait for the
/// binding. If the `policy` is not in the input, the binding may check anything that it selects.
fn bound_policy(input: &ObjectIndex<'_>, draft: &mut Draft, binding: StepId, policy: Option<StepId>) {
    let binding_spec = &input.objects[binding].body["spec"];
    let policy_spec = policy.map_or(&Value::Null, |policy| &input.objects[policy].body["spec"]);
    let param_kind = GroupKind::of(&policy_spec["paramKind"]);
    let param_name = &binding_spec["paramRef"]["name"];
    let is_param = |kind: &GroupKind, name: &str| match policy {
        Some(_) => *kind == param_kind && (param_name.is_null() || *param_name == name),
        None => *param_name == name,
    };
    let params = input.all().filter(|(_, object)| is_param(&object.id.kind, &object.id.name));
    draft.wait(binding, params.map(|(step, _)| step).chain(policy), Applied, Reason::Policy);

    for (step, object) in input.all().filter(|(_, object)| object.id.kind.group != ADMISSION) {
        let namespace = input.namespace_of(object);
        let is_checked = |request: &Request<'_>| {
            [&policy_spec["matchConstraints"], &binding_spec["matchResources"]].iter().all(|part| {
                let rules = &part["resourceRules"];
                (rules.items().is_empty() || request.is_covered_by(rules, part))
                    && request.is_selected_by(part, namespace.as_slice())
            })
        };
        if input.requests(object).iter().any(|request| !request.is_guess() && is_checked(request)) {
            draft.wait(step, [binding], Ready, Reason::Policy);
        }
    }
}
