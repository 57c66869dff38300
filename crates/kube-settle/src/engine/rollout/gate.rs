//! Holds a write until every webhook in the cluster that would intercept it serves.
//!
//! The plan has already ordered the input's own webhooks. This reads the live configurations, so it also
//! covers other people's, rules that a backend fills in, and webhooks that register themselves.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use serde_json::Value;
use settle_core::{
    Json, ObjectId,
    admission::{self, Request},
    diagnosis::delete_command,
    kinds,
    plan::{Backend, StepId},
    text::shell_word,
    verdict::Verdict,
};
use settle_kube::Resource;
use tokio::time::Instant;

use super::{Applier, Stage};
use crate::engine::view::{ClusterView, NotSynced, ProbeOptions, WebhookHealth};

/// How long a webhook must have had no pod, while it blocks what would give it one.
const DEADLOCK: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct WebhookCheck {
    pub(super) gated: BTreeSet<StepId>,
    /// By configuration, with the generation that it was worked out for.
    backends: HashMap<ObjectId, (i64, Backend)>,
    /// Other people's fail-open webhooks that were found broken.
    written_off: HashSet<(ObjectId, String)>,
    /// It has been said that this user may not see webhooks.
    is_blind: bool,
}

/// A webhook that would see a write, or what follows from it.
struct Interception<'v> {
    configuration: &'v Value,
    webhook: &'v Value,
    /// It sees the write itself, and not only the pods.
    is_direct: bool,
}

impl Applier {
    /// If not, the object is gated or refused.
    pub(super) fn may_write(&mut self, step: StepId, view: &ClusterView) -> bool {
        let obstacle = self.obstacle(step, view);
        if matches!(obstacle, Ok(None)) {
            self.gatekeeper.gated.remove(&step);
            return true;
        }
        self.items[step].stage = Stage::Gated;
        self.gatekeeper.gated.insert(step);
        match obstacle {
            Ok(Some(verdict)) if verdict.state == crate::State::Failed => {
                self.refuse(step, verdict.reason, view)
            }
            Ok(Some(verdict)) => self.conclude(step, verdict, view),
            _ => {}
        }
        false
    }

    fn obstacle(&mut self, step: StepId, view: &ClusterView) -> Result<Option<Verdict>, NotSynced> {
        let mut first = Ok(None);
        for Interception { configuration, webhook, is_direct } in self.interceptions(step, view)? {
            let (id, name, fails_open) =
                (ObjectId::of(configuration), webhook["name"].text(), admission::fails_open(webhook));
            let is_planned = self.steps.contains_key(&id) || self.setting.owner_label.is_on(configuration);
            let is_dropped = self.setting.dropped.contains(&id);
            let backend = self.backend(configuration);
            let (is_ours, is_exempt) = (
                !is_dropped && (is_planned || !backend.workloads.is_empty()),
                backend.exempt.contains(&step),
            );
            if is_exempt
                || self.plan.exemptions.essential.contains(&step)
                || view.skips(configuration, webhook)
                || admission::is_excused(&self.plan.objects[step].body, configuration, webhook)
                || self.gatekeeper.written_off.contains(&(id.clone(), name.into()))
                // The write is its own proof, since it fails if the webhook does.
                || (is_direct && !fails_open && !is_ours)
            {
                continue;
            }
            let obstacle = match view.serving(
                configuration,
                webhook,
                ProbeOptions { may_probe: true, examples: &self.plan.objects },
            ) {
                Ok(WebhookHealth::Proved) => continue,
                Ok(WebhookHealth::Likely(why) | WebhookHealth::Unknown(why)) => {
                    self.warn_once(format!("the webhook {name} was not proved to serve, since {why}"), view);
                    continue;
                }
                Ok(broken) if fails_open && (!is_ours || self.setting.rehearse) => {
                    let why = if let WebhookHealth::No(why) = &broken { why } else { "nodes are simulated" };
                    view.reporter.warn(format!("the webhook {name} of {id} fails open and does not serve: {why}; carrying on without it"));
                    self.gatekeeper.written_off.insert((id, name.into()));
                    continue;
                }
                Ok(WebhookHealth::No(why)) => {
                    self.items[step].hint =
                        Some(format!("to go ahead without it, pass --skip-webhook {}", shell_word(name)));
                    Ok(Some(Verdict::pending(format!("waits for the webhook {name}: {why}"))))
                }
                Ok(WebhookHealth::Never) => Ok(Some(self.never_served(step, name))),
                Err(NotSynced) => Err(NotSynced),
            };
            if matches!(first, Ok(None)) {
                first = obstacle;
            }
        }
        first
    }

    pub(super) fn never_served(&mut self, step: StepId, webhook: &str) -> Verdict {
        self.items[step].hint =
            Some("delete its configuration, and pass --rehearse to leave it unregistered".into());
        Verdict::failed(format!(
            "the webhook {webhook} is served by a pod, and simulated nodes run no containers"
        ))
    }

    fn interceptions<'v>(
        &mut self,
        step: StepId,
        view: &'v ClusterView,
    ) -> Result<Vec<Interception<'v>>, NotSynced> {
        let Some(configurations) = view.configurations()? else {
            if !std::mem::replace(&mut self.gatekeeper.is_blind, true) {
                view.reporter.note(
                    "this user may not list webhooks, so those already in the cluster are not waited for",
                );
            }
            return Ok(Vec::new());
        };
        let (item, object) = (&self.items[step], &self.plan.objects[step]);
        let Some(place) = &item.place else { return Ok(Vec::new()) };
        let requests = Request::all_for(&object.body, &item.id.namespace, &place.resource.plural);
        let mut found = Vec::new();
        for configuration in configurations {
            for webhook in configuration["webhooks"].items() {
                let home = admission::service(webhook).map(|service| service["namespace"].text());
                let is_covered = |request: &&Request<'_>| {
                    request.is_covered_by(&webhook["rules"], webhook)
                        && !(request.is_guess() && home == Some(request.namespace))
                };
                let covered: Vec<&Request<'_>> = requests.iter().filter(is_covered).collect();
                let namespaces = if covered.is_empty() {
                    Vec::new()
                } else {
                    self.namespace(&item.id.namespace, webhook, view)?
                };
                let hit = covered.into_iter().find(|request| request.is_selected_by(webhook, &namespaces));
                found.extend(hit.map(|request| Interception {
                    configuration,
                    webhook,
                    is_direct: !request.is_derived,
                }));
            }
        }
        Ok(found)
    }

    /// The live namespace, if its labels matter and can be seen.
    fn namespace<'v>(
        &self,
        name: &str,
        webhook: &Value,
        view: &'v ClusterView,
    ) -> Result<Vec<&'v Value>, NotSynced> {
        if name.is_empty() || webhook["namespaceSelector"].fields().next().is_none() {
            return Ok(Vec::new());
        }
        let ours =
            self.steps.get(&ObjectId::new("", "Namespace", "", name)).and_then(|step| self.live(*step, view));
        match ours {
            Some(namespace) => Ok(vec![namespace]),
            None => Ok(view
                .get_or_watch(Resource::v1(kinds::NAMESPACE).in_namespace("").named(name))?
                .into_iter()
                .flat_map(|feed| feed.objects())
                .collect()),
        }
    }

    fn backend(&mut self, configuration: &Value) -> &Backend {
        let generation = configuration["metadata"]["generation"].int();
        let known = self
            .gatekeeper
            .backends
            .entry(ObjectId::of(configuration))
            .or_insert_with(|| (-1, Backend::default()));
        if known.0 != generation {
            *known = (generation, self.plan.backend_of(configuration));
        }
        &known.1
    }

    /// Refuses an object that is stuck behind a webhook whose own backend needs it.
    pub(super) fn is_deadlocked(&mut self, step: StepId, view: &ClusterView) -> bool {
        let interceptions = if view.reporter.is_simulated() {
            Vec::new()
        } else {
            self.interceptions(step, view).unwrap_or_default()
        };
        let blocker = interceptions.into_iter().find(|Interception { configuration, webhook, .. }| {
            !admission::fails_open(webhook)
                && self.backend(configuration).exempt.contains(&step)
                && admission::service(webhook)
                    .is_some_and(|service| matches!(view.has_pods_behind(service), Ok(false)))
        });
        let item = &mut self.items[step];
        item.past.deadlocked_since =
            blocker.as_ref().map(|_| item.past.deadlocked_since.unwrap_or_else(Instant::now));
        let Some(Interception { configuration, webhook, .. }) =
            blocker.filter(|_| item.past.deadlocked_since.is_some_and(|since| since.elapsed() > DEADLOCK))
        else {
            return false;
        };
        let (id, name) = (ObjectId::of(configuration), webhook["name"].text());
        item.hint = Some(format!("{}, then run again", delete_command(&id)));
        self.refuse(step, format!("deadlock: the webhook {name} of {id} fails closed and has no pods, and it blocks what would give it some"), view);
        true
    }
}
