//! Edges around what else extends the API server: APIServices, conversion webhooks and admission policies.

use serde_json::Value;

use super::{Draft, Gate::*, ObjectIndex, Reason, StepId};
use crate::{
    GroupKind, Json,
    admission::Request,
    kinds::{self, ADMISSION},
};

pub(super) fn add_edges(input: &ObjectIndex<'_>, draft: &mut Draft) {
    // An APIService without a backend breaks discovery for the whole cluster, so keep that short.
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

/// Only a resource written in another version than the stored one goes through the webhook.
fn conversion(input: &ObjectIndex<'_>, draft: &mut Draft, crd: &Value) {
    let backend = input.behind(&crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]);
    let stored = crd["spec"]["versions"].items().iter().find(|version| version["storage"] == true);
    let kind = kinds::defined_by(crd);
    if let Some(stored) = stored.filter(|_| !backend.is_empty()) {
        for (step, _) in input.all().filter(|(_, o)| o.id.kind == kind && stored["name"] != o.version()) {
            draft.wait(step, backend.iter().copied(), Ready, Reason::Conversion);
        }
    }
}

/// Without its `policy`, which is then in the cluster, a binding may cover anything that it selects.
fn bound_policy(input: &ObjectIndex<'_>, draft: &mut Draft, binding: StepId, policy: Option<StepId>) {
    let binding_spec = &input.objects[binding].body["spec"];
    let policy_spec = policy.map_or(&Value::Null, |policy| &input.objects[policy].body["spec"]);
    let (param_kind, param_name) =
        (GroupKind::of(&policy_spec["paramKind"]), &binding_spec["paramRef"]["name"]);
    let is_param = |kind: &GroupKind, name: &str| match policy {
        Some(_) => *kind == param_kind && (param_name.is_null() || *param_name == name),
        None => *param_name == name,
    };
    let params = input.all().filter(|(_, object)| is_param(&object.id.kind, &object.id.name));
    draft.wait(binding, params.map(|(step, _)| step).chain(policy), Applied, Reason::Policy);

    for (step, object) in input.all().filter(|(_, object)| object.id.kind.group != ADMISSION) {
        let namespace = input.namespace_of(object);
        let admits = |request: &Request<'_>| {
            [&policy_spec["matchConstraints"], &binding_spec["matchResources"]].iter().all(|part| {
                let rules = &part["resourceRules"];
                (rules.items().is_empty() || request.is_covered_by(rules, part))
                    && request.is_selected_by(part, namespace.as_slice())
            })
        };
        if input.requests(object).iter().any(|request| !request.is_guess() && admits(request)) {
            draft.wait(step, [binding], Ready, Reason::Policy);
        }
    }
}
