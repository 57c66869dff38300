//! Holds a write until every webhook in the cluster that would intercept it serves.
//!
//! The plan has already ordered the input's own webhooks. This check reads the live configurations, so it also covers
//! other people's webhooks, rules that a backend fills in, and webhooks that register themselves.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use serde_json::Value;
use settle_core::{
    Json, ObjectId,
    admission::{self, Request},
    diagnosis::delete_command,
    event::Reporter,
    kinds,
    plan::{Backend, Plan, StepId},
    text::shell_word,
};
use settle_kube::Resource;
use tokio::time::Instant;

use super::{
    objects::PlannedObjects,
    state::{ObjectEvent, Reason},
    warnings::Warnings,
};
use crate::{
    readiness::Evaluator,
    view::{ClusterView, Dependency, NotSynced},
    webhooks::{self, ProbeOptions, WebhookHealth},
};

/// How long a webhook must have had no pod, while it blocks what would give it one, before that counts as a deadlock.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(8);

/// Decides whether the webhooks in the cluster hold back the write of an object.
pub(super) struct WebhookCheck {
    reporter: Reporter,
    warnings: Warnings,
    /// For each configuration, its backend in the input, and the generation for which that was worked out.
    backends: HashMap<ObjectId, (i64, Backend)>,
    /// Fail-open webhooks that were found to be down and are not waited for, by configuration and name.
    ignored: HashSet<(ObjectId, String)>,
    /// The user has been told that they may not list webhooks.
    list_forbidden: bool,
    deadlocked_since: HashMap<StepId, Instant>,
}

/// A webhook that would see the write of an object, or the pods that follow from it.
struct Interception<'v> {
    configuration: &'v Value,
    webhook: &'v Value,
    /// It sees the write itself, and not only the pods.
    is_direct: bool,
}

impl WebhookCheck {
    pub(super) fn new(reporter: &Reporter) -> Self {
        Self {
            reporter: reporter.clone(),
            warnings: Warnings::new(reporter),
            backends: HashMap::new(),
            ignored: HashSet::new(),
            list_forbidden: false,
            deadlocked_since: HashMap::new(),
        }
    }

    /// Returns `None` if no webhook blocks the write of this object. Otherwise it returns the event for the first that
    /// does, which holds the object back, or fails it if that webhook can never serve.
    pub(super) fn blocking_webhook(
        &mut self,
        step: StepId,
        objects: &PlannedObjects,
        evaluator: &Evaluator,
    ) -> Option<ObjectEvent> {
        let Ok(interceptions) = self.interceptions(step, objects, &evaluator.view) else {
            return Some(ObjectEvent::Intercepted(None));
        };
        // Every webhook is checked, and not only the first, so that their probes run side by side.
        let events: Vec<ObjectEvent> = interceptions
            .iter()
            .filter_map(|interception| self.check(step, interception, objects, evaluator))
            .collect();
        events.into_iter().next()
    }

    /// Returns why an object can never get further, if it is stuck behind a webhook whose own backend needs it.
    pub(super) fn deadlock(
        &mut self,
        step: StepId,
        objects: &PlannedObjects,
        view: &ClusterView,
    ) -> Option<Reason> {
        if view.has_simulated_nodes {
            return None;
        }
        let has_no_pods = |webhook: &Value| {
            admission::service(webhook)
                .is_some_and(|service| matches!(webhooks::has_pods_behind(view, service), Ok(false)))
        };
        let interceptions = self.interceptions(step, objects, view).unwrap_or_default();
        let blocker = interceptions.into_iter().find(|Interception { configuration, webhook, .. }| {
            !admission::fails_open(webhook)
                && self.backend(configuration, &objects.plan).exempt.contains(&step)
                && has_no_pods(webhook)
        });
        let Some(Interception { configuration, webhook, .. }) = blocker else {
            self.deadlocked_since.remove(&step);
            return None;
        };
        let since = *self.deadlocked_since.entry(step).or_insert(view.now());
        if view.now() - since <= DEADLOCK_TIMEOUT {
            return None;
        }
        let id = ObjectId::of(configuration);
        let name = webhook["name"].text();
        Some(Reason {
            text: format!(
                "deadlock: the webhook {name} of {id} fails closed and has no pods, and it blocks what would give it some"
            ),
            hint: Some(format!("{}, then run again", delete_command(&id))),
        })
    }

    /// Returns the event for the object at `step` if this one webhook blocks its write.
    fn check(
        &mut self,
        step: StepId,
        &Interception { configuration, webhook, is_direct }: &Interception<'_>,
        objects: &PlannedObjects,
        evaluator: &Evaluator,
    ) -> Option<ObjectEvent> {
        let id = ObjectId::of(configuration);
        let name = webhook["name"].text();
        let fails_open = admission::fails_open(webhook);
        let is_ours = self.is_ours(configuration, objects);
        let is_exempt = self.backend(configuration, &objects.plan).exempt.contains(&step)
            || objects.plan.exemptions.essential.contains(&step)
            || evaluator.prober.skips(configuration, webhook)
            || admission::is_excused(&objects.plan.objects[step].body, configuration, webhook)
            || self.ignored.contains(&(id.clone(), name.into()));
        // A write that someone else's fail-closed webhook intercepts needs no probe, since it fails if the webhook does.
        let write_is_its_own_probe = is_direct && !fails_open && !is_ours;
        if is_exempt || write_is_its_own_probe {
            return None;
        }

        let options = ProbeOptions { may_register: true, examples: &objects.plan.objects };
        let Ok(health) = evaluator.prober.health(&evaluator.view, configuration, webhook, options) else {
            return Some(ObjectEvent::Intercepted(None));
        };
        let may_do_without = fails_open && (!is_ours || objects.options.rehearse);
        match health {
            WebhookHealth::Proved => None,
            WebhookHealth::Likely(why) | WebhookHealth::Unknown(why) => {
                self.warnings.warn_once(format!("the webhook {name} was not proved to serve, since {why}"));
                None
            }
            WebhookHealth::Down(why) if may_do_without => {
                self.ignore(id, name, &why);
                None
            }
            WebhookHealth::Simulated if may_do_without => {
                self.ignore(id, name, "nodes are simulated");
                None
            }
            WebhookHealth::Down(why) => Some(ObjectEvent::Intercepted(Some(Reason {
                text: format!("waits for the webhook {name}: {why}"),
                hint: Some(format!("to go ahead without it, pass --skip-webhook {}", shell_word(name))),
            }))),
            WebhookHealth::Simulated => Some(ObjectEvent::Rejected(served_by_simulated_pod(name))),
        }
    }

    fn ignore(&mut self, configuration: ObjectId, name: &str, why: &str) {
        self.reporter.warn(format!(
            "the webhook {name} of {configuration} fails open and does not serve: {why}; carrying on without it"
        ));
        self.ignored.insert((configuration, name.into()));
    }

    /// Returns true if this run is responsible for a configuration: the set has it or its backend, and will keep it.
    fn is_ours(&mut self, configuration: &Value, objects: &PlannedObjects) -> bool {
        let id = ObjectId::of(configuration);
        let is_in_set = objects.step_of(&id).is_some() || objects.options.owner_label.is_on(configuration);
        let has_backend_in_input = !self.backend(configuration, &objects.plan).workloads.is_empty();
        (is_in_set || has_backend_in_input) && !objects.options.to_prune.contains(&id)
    }

    /// Returns the part of the input that stands behind a configuration.
    fn backend(&mut self, configuration: &Value, plan: &Plan) -> &Backend {
        let id = ObjectId::of(configuration);
        let generation = configuration["metadata"]["generation"].int();
        if self.backends.get(&id).is_none_or(|(known, _)| *known != generation) {
            self.backends.insert(id.clone(), (generation, plan.backend_of(configuration)));
        }
        &self.backends[&id].1
    }

    fn interceptions<'v>(
        &mut self,
        step: StepId,
        objects: &PlannedObjects,
        view: &'v ClusterView,
    ) -> Result<Vec<Interception<'v>>, NotSynced> {
        let Some(configurations) = webhooks::live_configurations(view)? else {
            if !self.list_forbidden {
                self.list_forbidden = true;
                self.reporter.note(
                    "this user may not list webhooks, so those already in the cluster are not waited for",
                );
            }
            return Ok(Vec::new());
        };
        let object = &objects[step];
        let Some(resource) = object.resource(view) else { return Ok(Vec::new()) };
        let requests =
            Request::all_for(&objects.plan.objects[step].body, &object.id.namespace, &resource.plural);

        let mut interceptions = Vec::new();
        for configuration in configurations {
            for webhook in configuration["webhooks"].items() {
                let covered: Vec<&Request<'_>> =
                    requests.iter().filter(|request| is_covered(request, webhook)).collect();
                if covered.is_empty() {
                    continue;
                }
                let namespace = namespace_to_match(&object.id.namespace, webhook, objects, view)?;
                if let Some(request) =
                    covered.iter().find(|request| request.is_selected_by(webhook, namespace.as_slice()))
                {
                    interceptions.push(Interception {
                        configuration,
                        webhook,
                        is_direct: !request.is_derived,
                    });
                }
            }
        }
        Ok(interceptions)
    }
}

/// Returns the reason to give for an object that needs a webhook which only a real pod could serve.
pub(super) fn served_by_simulated_pod(webhook: &str) -> Reason {
    Reason {
        text: format!("the webhook {webhook} is served by a pod, and simulated nodes run no containers"),
        hint: Some("delete its configuration, and pass --rehearse to leave it unregistered".into()),
    }
}

/// Returns true if a webhook's rules match a request. A request that is only guessed at does not count in the webhook's
/// own namespace, where it may well come from what the backend needs.
fn is_covered(request: &Request<'_>, webhook: &Value) -> bool {
    let webhook_namespace = admission::service(webhook).map(|service| service["namespace"].text());
    request.is_covered_by(&webhook["rules"], webhook)
        && !(request.is_guess() && webhook_namespace == Some(request.namespace))
}

/// Returns the live Namespace with this name, if the webhook selects by its labels and it can be seen.
fn namespace_to_match<'v>(
    name: &str,
    webhook: &Value,
    objects: &PlannedObjects,
    view: &'v ClusterView,
) -> Result<Option<&'v Value>, NotSynced> {
    if name.is_empty() || webhook["namespaceSelector"].fields().next().is_none() {
        return Ok(None);
    }
    if let Some(step) = objects.step_of(&ObjectId::new("", "Namespace", "", name))
        && let Some(store) = objects[step].store
        && let Some(namespace) = objects[step].live(view)
    {
        view.record_read(Dependency::Contents(store));
        return Ok(Some(namespace));
    }
    let store = view.get_or_watch(Resource::v1(kinds::NAMESPACE).in_namespace("").named(name))?;
    Ok(store.and_then(|store| store.objects().next()))
}
