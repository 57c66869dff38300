//! Edges around admission webhooks: the backend, then the configuration, then all that it intercepts.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Backend, Draft, Edge, Gate, ObjectIndex, Plan, Reason, StepId, backend::Survey};
use crate::{
    Json, Object,
    admission::{self, NAME_LABEL, Request},
    event::Reporter,
    kinds,
    text::count,
};

/// Which steps stand outside the order that webhooks impose.
#[derive(Debug, Default)]
pub struct Exemptions {
    /// What every backend needs. It waits for no webhook.
    pub essential: BTreeSet<StepId>,
    /// By the step of the configuration.
    pub backends: BTreeMap<StepId, Backend>,
}

pub(super) fn add_edges(
    input: &ObjectIndex<'_>,
    survey: &Survey<'_>,
    skipped: &[String],
    draft: &mut Draft,
    reporter: &Reporter,
) -> Exemptions {
    let essential = survey.essentials();
    let configurations = input.all().filter(|(_, object)| admission::is_configuration(&object.id.kind));
    let backends: BTreeMap<StepId, Backend> =
        configurations.map(|(step, object)| (step, survey.backend(&object.body))).collect();

    let mut waits = Vec::new();
    for (&step, backend) in &backends {
        // Many backends turn ready only once their configuration exists.
        draft.wait(step, backend.exempt.union(&essential).copied(), Gate::Created, Reason::BeforeWebhook);
        let configuration = &input.objects[step];
        let webhooks = configuration.body["webhooks"].items().iter();
        for webhook in webhooks.filter(|webhook| {
            !admission::is_named(skipped.iter().map(String::as_str), &configuration.body, webhook)
        }) {
            hazards(input, configuration, webhook, backend).into_iter().for_each(|hazard| {
                reporter.warn(format!(
                    "{}: the webhook {} {hazard}",
                    configuration.location,
                    webhook["name"].text()
                ));
            });
            let free = |(other, _): &(StepId, &Object)| {
                !backend.exempt.contains(other) && !essential.contains(other)
            };
            for (other, object) in input
                .all()
                .filter(free)
                .filter(|(_, object)| holds_back(input, configuration, webhook, object))
            {
                waits.push((
                    kinds::is_built_in(&object.id.kind),
                    admission::fails_open(webhook),
                    step,
                    other,
                ));
            }
        }
    }
    // Where backends intercept each other, the edges that come later yield: the fail-open ones first.
    waits.sort_unstable();
    waits.into_iter().for_each(|(_, _, step, other)| draft.wait(other, [step], Gate::Ready, Reason::Webhook));

    let is_known = |step: &StepId| {
        essential.contains(step) || backends.values().any(|backend| backend.exempt.contains(step))
    };
    for (registrar, needs) in survey.registrars() {
        let has_configuration = backends.values().any(|backend| backend.exempt.contains(&registrar));
        let may_be_intercepted = |(step, object): &(StepId, &Object)| {
            let is_usual_subject = !object.id.namespace.is_empty() || !kinds::is_built_in(&object.id.kind);
            let is_excused = skipped.iter().any(|name| name == "*")
                || object.body.annotation(admission::SKIP_ANNOTATION) == Some("*");
            is_usual_subject
                && !is_excused
                && object.id.namespace != "kube-system"
                && !needs.contains(step)
                && !is_known(step)
        };
        for (step, _) in input.all().filter(|_| !has_configuration).filter(may_be_intercepted) {
            draft.wait(step, [registrar], Gate::Registered, Reason::Registrar);
        }
    }
    Exemptions { essential, backends }
}

fn holds_back(input: &ObjectIndex<'_>, configuration: &Object, webhook: &Value, object: &Object) -> bool {
    let (requests, namespace) = (input.requests(object), input.namespace_of(object));
    let home = admission::service(webhook).map(|service| service["namespace"].text());
    // A backend that fills in its own rules may ask for anything that its selectors allow.
    let is_covered = |request: &Request<'_>| {
        request.is_covered_by(&webhook["rules"], webhook)
            || (webhook["rules"].items().is_empty() && request.group != kinds::ADMISSION)
    };
    let mut requests = requests.iter().filter(|request| {
        !request.is_guess() || (home != Some(request.namespace) && !webhook["rules"].items().is_empty())
    });
    !admission::is_excused(&object.body, &configuration.body, webhook)
        && requests
            .any(|request| is_covered(request) && request.is_selected_by(webhook, namespace.as_slice()))
}

/// What is dangerous about a webhook, each as the rest of a sentence about it.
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
    let plain = json!({"metadata": {"labels": {}}});
    let reaches_system = Request::pod("kube-system", Some(&plain)).is_intercepted_by(webhook, &[&plain]);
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

/// Exempts what could not be made to wait, and says so.
pub(super) fn yield_to_cycles(plan: &mut Plan, yielded: &[Edge], reporter: &Reporter) {
    for (&step, backend) in &mut plan.exemptions.backends {
        let early = yielded.iter().filter(|edge| edge.reason == Reason::Webhook && edge.before == step);
        let early: Vec<StepId> = early.map(|edge| edge.after).collect();
        if let Some(&last) = early.last() {
            let others = if early.len() > 1 {
                format!(" and {}", count(early.len() - 1, "other object"))
            } else {
                String::new()
            };
            let (configuration, example) = (&plan.objects[step].id, &plan.objects[last].id);
            reporter.warn(format!("{configuration} will not see {example}{others} on a first install, since its own backend waits for that"));
        }
        backend.exempt.extend(early);
    }
}
