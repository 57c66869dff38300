//! Keeps the state of each probe, and turns probe results into the health of a webhook.

use std::{cell::RefCell, collections::HashMap};

use serde_json::Value;
use settle_core::{
    Json, Object, ObjectId,
    admission::{self, probe},
    verdict::Verdict,
};
use settle_kube::webhook_probe::ProbeResult;

use super::{
    lookup::{self, Backend, Endpoints},
    sample::sample,
    task::{ProbeKey, ProbeMethod, ProbeReport, ProbeTask, hash},
};
use crate::view::{ClusterView, Dependency, NotSynced};

/// A line break in Base64, which manifests often use in place of a CA bundle that is injected later.
const PLACEHOLDER_CA_BUNDLE: &str = "Cg==";

/// What is known about whether one webhook serves.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum WebhookHealth {
    /// A call through the API server reached it.
    Proved,
    /// It has ready endpoints and a CA bundle, and no call to it has failed. The text says why it was not proved.
    Likely(String),
    /// Nothing shows whether it serves. The text says why it was not proved.
    Unknown(String),
    /// It does not serve now, for this reason.
    Down(String),
    /// It will never serve, because a pod would serve it and nodes are simulated.
    Simulated,
}

/// Says how a webhook may be probed.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProbeOptions<'a> {
    /// A probe webhook may be registered. Otherwise nothing is written to the cluster.
    pub(crate) may_register: bool,
    /// Objects of the input, which can be sent as samples of their kinds.
    pub(crate) examples: &'a [Object],
}

/// The latest probe with one key.
struct ProbeState {
    version: u64,
    /// This is `None` until the task first reports.
    result: Option<ProbeResult>,
}

/// Answers whether webhooks serve, and asks for the probes that this takes.
pub(crate) struct Prober {
    /// The names given to `--skip-webhook`.
    skipped: Vec<String>,
    probes: RefCell<HashMap<ProbeKey, ProbeState>>,
    new_tasks: RefCell<Vec<ProbeTask>>,
}

impl Prober {
    pub(crate) fn new(skipped: Vec<String>) -> Self {
        Self { skipped, probes: RefCell::default(), new_tasks: RefCell::default() }
    }

    /// Returns the probes that have been asked for since the last call. The caller must run them.
    pub(crate) fn take_new_tasks(&mut self) -> Vec<ProbeTask> {
        self.new_tasks.take()
    }

    /// Takes in what a probe has found. Returns true if that is news.
    pub(crate) fn on_report(&mut self, report: ProbeReport) -> bool {
        match self.probes.get_mut().get_mut(&report.key) {
            Some(state)
                if state.version == report.version && state.result.as_ref() != Some(&report.result) =>
            {
                state.result = Some(report.result);
                true
            }
            _ => false,
        }
    }

    /// Returns true if `--skip-webhook` names this webhook or its configuration.
    pub(crate) fn skips(&self, configuration: &Value, webhook: &Value) -> bool {
        admission::is_named(self.skipped.iter().map(String::as_str), configuration, webhook)
    }

    /// Returns the names given to `--skip-webhook` that match no webhook, either in the cluster or in `input`.
    pub(crate) fn unmatched_skips(&self, view: &ClusterView, input: &[Object]) -> Vec<&String> {
        let Ok(Some(mut configurations)) = lookup::live_configurations(view) else { return Vec::new() };
        configurations.extend(input.iter().map(|object| &object.body));
        let names_one_of = |name: &str, configuration: &Value| {
            let mut webhooks = configuration["webhooks"].items().iter();
            webhooks.any(|webhook| admission::is_named([name].into_iter(), configuration, webhook))
        };
        let is_matched =
            |name: &str| configurations.iter().any(|configuration| names_one_of(name, configuration));
        self.skipped.iter().filter(|name| !is_matched(name)).collect()
    }

    /// Returns the verdict on a webhook configuration, which is that on its least healthy webhook.
    pub(crate) fn evaluate(
        &self,
        view: &ClusterView,
        configuration: &Value,
        options: ProbeOptions<'_>,
    ) -> Result<Verdict, NotSynced> {
        // Every webhook is asked about before any error is returned, so that their probes run side by side.
        let verdicts: Vec<Result<(Severity, Verdict), NotSynced>> = configuration["webhooks"]
            .items()
            .iter()
            .map(|webhook| self.evaluate_webhook(view, configuration, webhook, options))
            .collect();
        let mut worst: Option<(Severity, Verdict)> = None;
        for verdict in verdicts {
            let (severity, verdict) = verdict?;
            if worst.as_ref().is_none_or(|(worst, _)| severity > *worst) {
                worst = Some((severity, verdict));
            }
        }
        Ok(worst.map_or(Verdict::ready(""), |(_, verdict)| verdict))
    }

    /// Returns what is known about one webhook, and starts a probe if its webhook or endpoints are new.
    pub(crate) fn health(
        &self,
        view: &ClusterView,
        configuration: &Value,
        webhook: &Value,
        options: ProbeOptions<'_>,
    ) -> Result<WebhookHealth, NotSynced> {
        let mut backend = None;
        if let Some(reference) = admission::service(webhook) {
            if view.has_simulated_nodes {
                return Ok(WebhookHealth::Simulated);
            }
            match lookup::endpoints(view, reference)? {
                Endpoints::Ready(ready) => backend = Some(ready),
                Endpoints::Missing(why) => return Ok(WebhookHealth::Down(why)),
                Endpoints::Unknown => {}
            }
            if webhook["clientConfig"]["caBundle"].text().len() <= PLACEHOLDER_CA_BUNDLE.len() {
                return Ok(WebhookHealth::Down("its CA bundle is missing".into()));
            }
        }

        let subject = Subject::new(configuration, webhook, backend.as_ref());
        let probe = |method| self.result_or_start(view, &subject, method, options.examples);

        let mut why_unproved = "that takes a write".to_owned();
        if options.may_register || self.is_started(&subject, ProbeMethod::ProbeWebhook) {
            match probe(ProbeMethod::ProbeWebhook)? {
                ProbeResult::Serves => return Ok(WebhookHealth::Proved),
                ProbeResult::Fails(why) => return Ok(WebhookHealth::Down(why)),
                ProbeResult::Unknown(why) => why_unproved = why,
            }
        }
        let looks_healthy = backend.is_some() && !webhook["rules"].items().is_empty();
        Ok(match probe(ProbeMethod::DryRun)? {
            ProbeResult::Serves => WebhookHealth::Proved,
            ProbeResult::Fails(why) => WebhookHealth::Down(why),
            ProbeResult::Unknown(_) if looks_healthy => WebhookHealth::Likely(why_unproved),
            ProbeResult::Unknown(_) => WebhookHealth::Unknown(why_unproved),
        })
    }

    fn evaluate_webhook(
        &self,
        view: &ClusterView,
        configuration: &Value,
        webhook: &Value,
        options: ProbeOptions<'_>,
    ) -> Result<(Severity, Verdict), NotSynced> {
        let name = webhook["name"].text();
        if self.skips(configuration, webhook) {
            return Ok((Severity::Skipped, Verdict::waived(Some(&format!("{name} is skipped")))));
        }
        let mut health = self.health(view, configuration, webhook, options)?;
        let mut extent = String::new();
        if let (WebhookHealth::Proved | WebhookHealth::Likely(_), Some(reference)) =
            (&health, admission::service(webhook))
            && let Endpoints::Ready(backend) = lookup::endpoints(view, reference)?
        {
            let subject = Subject::new(configuration, webhook, Some(&backend));
            match self.try_endpoints(view, &subject, options.examples)? {
                Coverage::Reached(text) => extent = text,
                Coverage::Broken(why) => health = WebhookHealth::Down(why),
            }
        }
        Ok(match health {
            WebhookHealth::Proved => (Severity::Proved, Verdict::ready(format!("proved to serve{extent}"))),
            WebhookHealth::Likely(_) if admission::is_unproved(configuration) && !options.may_register => (
                Severity::Unknown,
                Verdict::unverified(format!(
                    "{name} was not proved to serve by the run that applied it; apply it again"
                )),
            ),
            WebhookHealth::Likely(why) => (
                Severity::Likely,
                Verdict::ready(format!("has endpoints and a CA bundle; not probed, since {why}")),
            ),
            WebhookHealth::Unknown(why) => (
                Severity::Unknown,
                Verdict::unverified(format!("{name} was not proved to serve, since {why}")),
            ),
            WebhookHealth::Down(why) => {
                (Severity::Down, Verdict::pending(format!("{name} does not serve: {why}")))
            }
            WebhookHealth::Simulated => {
                let reason = format!("{name} is served by a pod, and simulated nodes run no containers");
                (Severity::Simulated, Verdict::failed(reason))
            }
        })
    }

    /// Tries each endpoint of a webhook that has been seen to serve, or seems to. Only the verdict on its configuration
    /// depends on this, so someone else's webhook with one broken endpoint does not keep a run from writing.
    fn try_endpoints(
        &self,
        view: &ClusterView,
        subject: &Subject<'_>,
        examples: &[Object],
    ) -> Result<Coverage, NotSynced> {
        let endpoints = subject.backend.map_or(1, Backend::len);
        if endpoints == 1 {
            return Ok(Coverage::Reached(String::new()));
        }
        let each_pod = self.result_or_start(view, subject, ProbeMethod::EachPod, examples)?;
        if let ProbeResult::Fails(why) = each_pod {
            return Ok(Coverage::Broken(why));
        }
        let connections = probe::connections_for(endpoints);
        let spread = match self.result(subject, ProbeMethod::ProbeWebhook) {
            Some(ProbeResult::Serves) if subject.backend.is_some_and(|backend| !backend.is_sticky) => {
                self.result_or_start(view, subject, ProbeMethod::Spread(connections), examples)?
            }
            _ => ProbeResult::Unknown(String::new()),
        };
        let all_answer = each_pod == ProbeResult::Serves;
        Ok(Coverage::Reached(match spread {
            ProbeResult::Fails(why) => {
                return Ok(Coverage::Broken(format!("one of its {endpoints} endpoints fails: {why}")));
            }
            ProbeResult::Serves if all_answer => {
                format!(" on {connections} connections to its {endpoints} endpoints, which all answer")
            }
            ProbeResult::Serves => format!(" on {connections} connections to its {endpoints} endpoints"),
            ProbeResult::Unknown(_) if all_answer => {
                format!(" on one of its {endpoints} endpoints, which all answer")
            }
            ProbeResult::Unknown(_) => format!(" on one of its {endpoints} endpoints"),
        }))
    }

    fn is_started(&self, subject: &Subject<'_>, method: ProbeMethod) -> bool {
        self.probes.borrow().get(&subject.key(method)).is_some_and(|state| state.version == subject.version)
    }

    fn result(&self, subject: &Subject<'_>, method: ProbeMethod) -> Option<ProbeResult> {
        let probes = self.probes.borrow();
        probes.get(&subject.key(method)).filter(|state| state.version == subject.version)?.result.clone()
    }

    /// Returns the latest result of a probe, and asks for the probe to be run if this version of it is new.
    fn result_or_start(
        &self,
        view: &ClusterView,
        subject: &Subject<'_>,
        method: ProbeMethod,
        examples: &[Object],
    ) -> Result<ProbeResult, NotSynced> {
        view.record_read(Dependency::Probes);
        if self.is_started(subject, method) {
            return self.result(subject, method).ok_or(NotSynced);
        }
        let Subject { webhook, backend, version, .. } = *subject;
        self.probes.borrow_mut().insert(subject.key(method), ProbeState { version, result: None });
        self.new_tasks.borrow_mut().push(ProbeTask {
            key: subject.key(method),
            version,
            webhook: webhook.clone(),
            sample: sample(&view.discovery, webhook, examples),
            pods: backend.map(|backend| backend.pods.clone()).unwrap_or_default(),
        });
        Err(NotSynced)
    }
}

/// A webhook as it is now, with its endpoints.
struct Subject<'a> {
    configuration: &'a Value,
    webhook: &'a Value,
    backend: Option<&'a Backend<'a>>,
    /// See [`ProbeTask::version`].
    version: u64,
}

impl<'a> Subject<'a> {
    fn new(configuration: &'a Value, webhook: &'a Value, backend: Option<&'a Backend<'a>>) -> Self {
        Self { configuration, webhook, backend, version: hash((webhook, backend)) }
    }

    fn key(&self, method: ProbeMethod) -> ProbeKey {
        let webhook = self.webhook["name"].text().to_owned();
        ProbeKey { configuration: ObjectId::of(self.configuration), webhook, method }
    }
}

/// What trying each endpoint of a webhook has shown.
enum Coverage {
    /// No endpoint is known to fail. The text follows "proved to serve", and says how many the proof has reached.
    Reached(String),
    /// An endpoint that is ready fails, for this reason.
    Broken(String),
}

/// Orders the verdicts on the webhooks of one configuration, from the best to the worst.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Severity {
    Proved,
    Likely,
    Skipped,
    Unknown,
    Down,
    Simulated,
}
