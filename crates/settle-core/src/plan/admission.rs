//! Edges around what extends the API server: APIServices, admission policies and webhooks.

use std::collections::HashMap;

use serde_json::Value;

use super::{Draft, Gate::*, Input, Reason, Step};
use crate::{
    GroupKind, Json, Object,
    kinds::{self, ADMISSION},
    pod_spec,
};

pub(super) fn add_edges(input: &Input<'_>, draft: &mut Draft) {
    let plurals: Plurals<'_> = (input.of_kind(kinds::CRD))
        .map(|(_, crd)| (kinds::defined_by(&crd.body), crd.body["spec"]["names"]["plural"].text()))
        .collect();

    // An APIService without a backend breaks discovery for the whole cluster, so keep that short.
    for (step, api_service) in input.of_kind(kinds::API_SERVICE) {
        draft.wait(step, backend(input, &api_service.body["spec"]["service"]), Applied, Reason::Backend);
    }
    for (_, crd) in input.of_kind(kinds::CRD) {
        conversion(input, draft, &crd.body);
    }
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        for (step, configuration) in input.of_kind((ADMISSION, kind)) {
            webhooks(input, draft, step, configuration, &plurals);
        }
    }
    for (binding_kind, policy_kind) in [
        ("MutatingAdmissionPolicyBinding", "MutatingAdmissionPolicy"),
        ("ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"),
    ] {
        for (step, binding) in input.of_kind((ADMISSION, binding_kind)) {
            let name = binding.body["spec"]["policyName"].text();
            if let Some(policy) = input.find((ADMISSION, policy_kind), "", name) {
                bound_policy(input, draft, step, policy, &plurals);
            }
        }
    }
}

/// Resource names of the kinds that the input defines.
type Plurals<'a> = HashMap<GroupKind, &'a str>;

/// The Service that `reference` names, and the long-running workloads behind it.
fn backend(input: &Input<'_>, reference: &Value) -> Vec<Step> {
    let namespace = reference["namespace"].text();
    let Some(service) = input.find(("", "Service"), namespace, reference["name"].text()) else {
        return Vec::new();
    };
    let selector = &input.objects[service].body["spec"]["selector"];
    let is_selected = |template: &Value| {
        selector.is_object() && selector.fields().all(|(key, value)| template.label(key) == value.as_str())
    };
    let workloads = input.all().filter(|(_, object)| {
        object.id.namespace == namespace
            && object.id.kind.group != "batch"
            && pod_spec::template(&object.body).is_some_and(is_selected)
    });
    workloads.map(|(step, _)| step).chain([service]).collect()
}

/// Only a resource written in another version than the stored one goes through the webhook.
fn conversion(input: &Input<'_>, draft: &mut Draft, crd: &Value) {
    let backend = backend(input, &crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]);
    let stored = crd["spec"]["versions"].items().iter().find(|version| version["storage"] == true);
    let kind = kinds::defined_by(crd);
    if let Some(stored) = stored.filter(|_| !backend.is_empty()) {
        for (step, _) in input.all().filter(|(_, o)| o.id.kind == kind && stored["name"] != o.version()) {
            draft.wait(step, backend.iter().copied(), Ready, Reason::Webhook);
        }
    }
}

/// A configuration is registered after its addon's built-in objects, which its backend may need in
/// order to start. Custom resources that it names then wait for it and for its backend.
fn webhooks(input: &Input<'_>, draft: &mut Draft, step: Step, configuration: &Object, plurals: &Plurals<'_>) {
    let is_own = |object: &Object| object.addon == configuration.addon && object.id.kind.group != ADMISSION;
    let own = input.all().filter(|(_, object)| is_own(object) && kinds::is_built_in(&object.id.kind));
    draft.wait(step, own.map(|(step, _)| step), Applied, Reason::BeforeWebhook);

    for webhook in configuration.body["webhooks"].items() {
        let backend = backend(input, &webhook["clientConfig"]["service"]);
        // A wildcard would also catch what the backend itself needs, such as a network plugin's resources.
        let names = |object: &Object| {
            let names_group =
                |rule: &Value| rule["apiGroups"].items().iter().any(|g| *g == *object.id.kind.group);
            webhook["rules"].items().iter().any(|rule| names_group(rule) && covers(rule, object, plurals))
        };
        for (resource, _) in input.all().filter(|(_, o)| !kinds::is_built_in(&o.id.kind) && names(o)) {
            draft.wait(resource, [step], Applied, Reason::Webhook);
            draft.wait(resource, backend.iter().copied(), Ready, Reason::Webhook);
        }
    }
}

fn bound_policy(input: &Input<'_>, draft: &mut Draft, binding: Step, policy: Step, plurals: &Plurals<'_>) {
    let (binding_spec, policy_spec) =
        (&input.objects[binding].body["spec"], &input.objects[policy].body["spec"]);
    let (param_kind, param_name) =
        (GroupKind::of(&policy_spec["paramKind"]), &binding_spec["paramRef"]["name"]);
    let params = input
        .all()
        .filter(|(_, o)| o.id.kind == param_kind && (param_name.is_null() || *param_name == *o.id.name));
    draft.wait(binding, params.map(|(step, _)| step).chain([policy]), Applied, Reason::Policy);

    // Selectors and conditions are taken to match: a needless wait is harmless, a missed one is silent.
    let rules = policy_spec["matchConstraints"]["resourceRules"].items();
    let covers_pods =
        rules.iter().any(|rule| lists(rule, "apiGroups", "") && lists(rule, "resources", "pods"));
    for (step, object) in input.all().filter(|(_, object)| object.id.kind.group != ADMISSION) {
        let makes_pods = pod_spec::template(&object.body).is_some();
        if (covers_pods && makes_pods) || rules.iter().any(|rule| covers(rule, object, plurals)) {
            draft.wait(step, [binding], Ready, Reason::Policy);
        }
    }
}

/// Whether an admission rule covers applying `object`.
fn covers(rule: &Value, object: &Object, plurals: &Plurals<'_>) -> bool {
    let kind = &object.id.kind;
    let plural =
        plurals.get(kind).map_or_else(|| kinds::conventional_plural(&kind.kind), |name| (*name).into());
    (lists(rule, "operations", "CREATE") || lists(rule, "operations", "UPDATE"))
        && lists(rule, "apiGroups", &kind.group)
        && lists(rule, "resources", &plural)
}

fn lists(rule: &Value, field: &str, wanted: &str) -> bool {
    rule[field].items().iter().any(|entry| matches!(entry.text(), "*" | "*/*") || entry == wanted)
}
