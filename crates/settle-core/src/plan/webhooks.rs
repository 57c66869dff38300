//! Infers edges around admission webhooks. The backend comes first, then the configuration, and then all that
//! it intercepts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    backend::{Backend, Dependencies, Exemptions, Registrar},
    data::Plan,
    draft::Draft,
    edge::{Edge, Gate, Reason, StepId},
    index::ObjectIndex,
};
use crate::{
    Json, Object,
    admission::{self, NAME_LABEL, Request},
    event::Reporter,
    kinds,
    text::count,
};

/// An object that a webhook intercepts.
///
/// Where backends intercept each other, later edges are the ones dropped. The fields are ordered so that
/// sorting puts those for built-in kinds after those for custom ones, and within each, those for webhooks
/// that fail open last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Interception {
    is_built_in: bool,
    fails_open: bool,
    configuration: StepId,
    object: StepId,
}

/// Adds the edges for every webhook in the input that is not `skipped`, and warns of dangerous ones. Returns
/// the steps that are exempt from waiting.
pub(super) fn add_edges(
    input: &ObjectIndex<'_>,
    dependencies: &Dependencies<'_>,
    skipped: &[String],
    draft: &mut Draft,
    reporter: &Reporter,
) -> Exemptions {
    let essential = dependencies.essentials();
    let configurations = input.all().filter(|(_, object)| admission::is_configuration(&object.id.kind));
    let backends: BTreeMap<StepId, Backend> =
        configurations.map(|(step, object)| (step, dependencies.backend(&object.body))).collect();

    let mut interceptions = Vec::new();
    for (&step, backend) in &backends {
        // The backend only has to be created, since many turn ready only once their configuration exists.
        draft.wait(step, backend.exempt.union(&essential).copied(), Gate::Created, Reason::BeforeWebhook);
        let configuration = &input.objects[step];
        for webhook in configuration.body["webhooks"].items() {
            if admission::is_named(skipped.iter().map(String::as_str), &configuration.body, webhook) {
                continue;
            }
            for hazard in hazards(input, configuration, webhook, backend) {
                let name = webhook["name"].text();
                reporter.warn(format!("{}: the webhook {name} {hazard}", configuration.location));
            }
            for (other, object) in input.all() {
                let is_exempt = backend.exempt.contains(&other) || essential.contains(&other);
                if !is_exempt && holds_back(input, configuration, webhook, object) {
                    interceptions.push(Interception {
                        is_built_in: kinds::is_built_in(&object.id.kind),
                        fails_open: admission::fails_open(webhook),
                        configuration: step,
                        object: other,
                    });
                }
            }
        }
    }
    interceptions.sort_unstable();
    for Interception { configuration, object, .. } in interceptions {
        draft.wait(object, [configuration], Gate::Ready, Reason::Webhook);
    }

    let exemptions = Exemptions { essential, backends };
    if !skipped.iter().any(|name| name == "*") {
        add_registrar_edges(input, dependencies, &exemptions, draft);
    }
    exemptions
}

/// Makes objects wait for each workload that may register a webhook at run time. What that webhook will
/// intercept is unknown, so this covers the namespaced objects and custom resources outside kube-system that
/// no webhook needs.
fn add_registrar_edges(
    input: &ObjectIndex<'_>,
    dependencies: &Dependencies<'_>,
    exemptions: &Exemptions,
    draft: &mut Draft,
) {
    let serves_a_configuration =
        |step: StepId| exemptions.backends.values().any(|backend| backend.exempt.contains(&step));
    for Registrar { workload, needs } in dependencies.registrars() {
        if serves_a_configuration(workload) {
            continue;
        }
        for (step, object) in input.all() {
            let may_be_intercepted = !object.id.namespace.is_empty() || !kinds::is_built_in(&object.id.kind);
            let is_excused = object.body.annotation(admission::SKIP_ANNOTATION) == Some("*")
                || object.id.namespace == "kube-system";
            let is_needed =
                needs.contains(&step) || exemptions.essential.contains(&step) || serves_a_configuration(step);
            if may_be_intercepted && !is_excused && !is_needed {
                draft.wait(step, [workload], Gate::Registered, Reason::Registrar);
            }
        }
    }
}

/// Returns true if `object` must wait for this webhook, because the webhook may intercept it or its pods.
fn holds_back(input: &ObjectIndex<'_>, configuration: &Object, webhook: &Value, object: &Object) -> bool {
    let requests = input.requests(object);
    let namespace = input.namespace_of(object);
    let backend_namespace = admission::service(webhook).map(|service| service["namespace"].text());
    // A backend that fills in its own rules may ask for anything that its selectors allow.
    let is_covered = |request: &Request<'_>| {
        request.is_covered_by(&webhook["rules"], webhook)
            || (webhook["rules"].items().is_empty() && request.group != kinds::ADMISSION)
    };
    let mut requests = requests.iter().filter(|request| {
        !request.is_guess()
            || (backend_namespace != Some(request.namespace) && !webhook["rules"].items().is_empty())
    });
    !admission::is_excused(&object.body, &configuration.body, webhook)
        && requests
            .any(|request| is_covered(request) && request.is_selected_by(webhook, namespace.as_slice()))
}

/// Returns the ways in which a webhook could lock up the cluster, each as the rest of a sentence that starts
/// with its name.
fn hazards(
    input: &ObjectIndex<'_>,
    configuration: &Object,
    webhook: &Value,
    backend: &Backend,
) -> Vec<String> {
    let mut hazards = Vec::new();
    let intercepts_own_pods = backend.workloads.iter().map(|step| &input.objects[*step]).any(|workload| {
        let namespace = input.namespace_of(workload);
        input.requests(workload).iter().any(|request| {
            request.plural == "pods" && request.is_intercepted_by(webhook, namespace.as_slice())
        })
    });
    let unlabelled = json!({"metadata": {"labels": {}}});
    let reaches_system =
        Request::pod("kube-system", Some(&unlabelled)).is_intercepted_by(webhook, &[&unlabelled]);
    if !admission::fails_open(webhook) && intercepts_own_pods {
        hazards.push(format!(
            "fails closed on its own pods: if they all go, none can come back while {} exists",
            configuration.id
        ));
    }
    if !admission::fails_open(webhook) && reaches_system {
        hazards.push(
            "fails closed on the pods of kube-system: while it is down, the cluster cannot mend itself"
                .into(),
        );
    }
    for expression in webhook["namespaceSelector"]["matchExpressions"].items() {
        let key = expression["key"].text();
        if key != NAME_LABEL
            && expression["operator"] == "NotIn"
            && expression["values"].texts().any(|value| value == "kube-system")
        {
            hazards.push(format!(
                "leaves out kube-system by the label `{key}`, which it does not carry; use `{NAME_LABEL}`"
            ));
        }
    }
    hazards
}

/// Exempts from each webhook the objects whose edges to it were `dropped` to break a cycle, and warns that it
/// will not see them.
pub(super) fn exempt_dropped(plan: &mut Plan, dropped: &[Edge], reporter: &Reporter) {
    for (&step, backend) in &mut plan.exemptions.backends {
        let edges = dropped.iter().filter(|edge| edge.reason == Reason::Webhook && edge.before == step);
        let unseen: Vec<StepId> = edges.map(|edge| edge.after).collect();
        let Some((&last, rest)) = unseen.split_last() else { continue };
        let others = match rest.len() {
            0 => String::new(),
            more => format!(" and {}", count(more, "other object")),
        };
        let configuration = &plan.objects[step].id;
        let example = &plan.objects[last].id;
        reporter.warn(format!(
            "{configuration} will not see {example}{others} on a first install, \
             since its own backend waits for that"
        ));
        backend.exempt.extend(unseen);
    }
}
