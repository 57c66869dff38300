//! Infers edges from what an object refers to: its namespace, its kind's definition, and what its pods use.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    draft::Draft,
    edge::{Gate::*, Reason, StepId},
    index::ObjectIndex,
};
use crate::{
    GroupKind, Json, Object,
    kinds::{self, CLAIM, RBAC},
    pod_spec,
};

const SERVICE_ACCOUNT: (&str, &str) = ("", "ServiceAccount");

/// A cluster-scoped kind, such as StorageClass, of which an object chooses one by name or else gets the default.
struct ClassKind {
    kind: (&'static str, &'static str),
    is_default: fn(&Value) -> bool,
}

const PRIORITY: ClassKind = ClassKind {
    kind: ("scheduling.k8s.io", "PriorityClass"),
    is_default: |class| class["globalDefault"] == true,
};
const RUNTIME: ClassKind = ClassKind { kind: ("node.k8s.io", "RuntimeClass"), is_default: |_| false };
const STORAGE: ClassKind = ClassKind {
    kind: ("storage.k8s.io", "StorageClass"),
    is_default: |class| class.annotation("storageclass.kubernetes.io/is-default-class") == Some("true"),
};
const INGRESS: ClassKind = ClassKind {
    kind: ("networking.k8s.io", "IngressClass"),
    is_default: |class| class.annotation("ingressclass.kubernetes.io/is-default-class") == Some("true"),
};

pub(super) fn add_edges(input: &ObjectIndex<'_>, draft: &mut Draft) {
    let definitions: HashMap<GroupKind, StepId> =
        input.of_kind(kinds::CRD).map(|(step, crd)| (kinds::defined_by(&crd.body), step)).collect();
    let bindings = bindings_by_subject(input);

    for (step, object) in input.all() {
        let body = &object.body;
        let namespace = object.id.namespace.as_str();
        draft.wait(step, input.find(kinds::NAMESPACE, "", namespace), Applied, Reason::Namespace);
        draft.wait(step, definitions.get(&object.id.kind).copied(), Ready, Reason::Definition);
        let api_service = format!("{}.{}", object.version(), object.id.kind.group);
        draft.wait(step, input.find(kinds::API_SERVICE, "", &api_service), Ready, Reason::ApiService);

        match object.id.kind.pair() {
            (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
                let kind = body["roleRef"]["kind"].text();
                let name = body["roleRef"]["name"].text();
                let role_namespace = if kind == "Role" { namespace } else { "" };
                draft.wait(step, input.find((RBAC, kind), role_namespace, name), Applied, Reason::Role);
            }
            // The token controller deletes a token whose account does not exist.
            ("", "Secret") => {
                let account = body.annotation("kubernetes.io/service-account.name").unwrap_or_default();
                draft.wait(
                    step,
                    input.find(SERVICE_ACCOUNT, namespace, account),
                    Applied,
                    Reason::ServiceAccount,
                );
            }
            CLAIM => class(input, draft, step, &STORAGE, &body["spec"]["storageClassName"]),
            ("networking.k8s.io", "Ingress") => {
                class(input, draft, step, &INGRESS, &body["spec"]["ingressClassName"])
            }
            _ => {}
        }
        for claim in body["spec"]["volumeClaimTemplates"].items() {
            class(input, draft, step, &STORAGE, &claim["spec"]["storageClassName"]);
        }
        if let Some(template) = pod_spec::template(body) {
            add_pod_edges(input, draft, step, object, &template["spec"], &bindings);
        }
    }
}

/// Makes a workload wait for all that the pod `spec` needs: its account and permissions, config, claims,
/// classes and limits.
fn add_pod_edges(
    input: &ObjectIndex<'_>,
    draft: &mut Draft,
    step: StepId,
    object: &Object,
    spec: &Value,
    bindings: &BindingsBySubject,
) {
    let namespace = object.id.namespace.as_str();
    let account = pod_spec::service_account(spec);
    draft.wait(step, input.find(SERVICE_ACCOUNT, namespace, account), Applied, Reason::ServiceAccount);
    for subject in [
        format!("system:serviceaccount:{namespace}:{account}"),
        format!("system:serviceaccounts:{namespace}"),
        "system:serviceaccounts".to_owned(),
    ] {
        draft.wait(step, bindings.get(&subject).into_iter().flatten().copied(), Applied, Reason::Permissions);
    }
    for config in pod_spec::config_refs(spec, namespace) {
        let reason = if config.optional { Reason::OptionalConfig } else { Reason::Config };
        draft.wait(step, input.by_id.get(&config.id).copied(), Applied, reason);
    }
    for volume in spec["volumes"].items() {
        // The claim only has to be applied, since it may not bind until a pod uses it.
        let claim = input.find(CLAIM, namespace, volume["persistentVolumeClaim"]["claimName"].text());
        draft.wait(step, claim, Applied, Reason::Claim);
        let template = &volume["ephemeral"]["volumeClaimTemplate"];
        if template.is_object() {
            class(input, draft, step, &STORAGE, &template["spec"]["storageClassName"]);
        }
    }
    class(input, draft, step, &PRIORITY, &spec["priorityClassName"]);
    class(input, draft, step, &RUNTIME, &spec["runtimeClassName"]);

    let limits = input.of_kind(("", "LimitRange")).chain(input.of_kind(("", "ResourceQuota")));
    let limits = limits.filter(|(_, limit)| limit.id.namespace == namespace).map(|(step, _)| step);
    draft.wait(step, limits, Applied, Reason::Limits);
}

/// Makes `step` wait for the class that the field `chosen` names, or for the default class if it names none.
fn class(input: &ObjectIndex<'_>, draft: &mut Draft, step: StepId, class: &ClassKind, chosen: &Value) {
    let applies = |candidate: &Object| match chosen.as_str() {
        Some(name) => candidate.id.name == name,
        None => (class.is_default)(&candidate.body),
    };
    let classes = input.of_kind(class.kind).filter(|(_, candidate)| applies(candidate));
    draft.wait(step, classes.map(|(step, _)| step), Applied, Reason::Class);
}

/// The steps of the role bindings, by the user or group name of each of their subjects.
type BindingsBySubject = HashMap<String, Vec<StepId>>;

/// Indexes the input's role bindings. A service account goes by its user name,
/// `system:serviceaccount:NAMESPACE:NAME`.
fn bindings_by_subject(input: &ObjectIndex<'_>) -> BindingsBySubject {
    let mut bindings = BindingsBySubject::new();
    for (step, binding) in
        input.of_kind((RBAC, "RoleBinding")).chain(input.of_kind((RBAC, "ClusterRoleBinding")))
    {
        for subject in binding.body["subjects"].items() {
            let name = subject["name"].text();
            let name = if subject["kind"] == "ServiceAccount" {
                let namespace = subject["namespace"].as_str().unwrap_or(&binding.id.namespace);
                format!("system:serviceaccount:{namespace}:{name}")
            } else {
                name.to_owned()
            };
            bindings.entry(name).or_default().push(step);
        }
    }
    bindings
}
