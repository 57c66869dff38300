//! Whether webhooks serve. Asking starts whatever trial is needed, and the answer comes as news.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use settle_core::{
    GroupKind, Json, Object, ObjectId,
    admission::{
        self, MUTATING, VALIDATING,
        probe::{self, Probe, Sample},
    },
    credentials, kinds, selector,
    verdict::Verdict,
};
use settle_kube::{
    Lookup, Resource,
    cache::Store,
    webhook_probe::{self, ProbeResult},
};
use tokio::{sync::Notify, task::JoinSet};

use super::{ClusterView, NotSynced};
use crate::engine::holdings::ProbeOwner;

pub(in crate::engine) const ENDPOINT_SLICE: (&str, &str) = ("discovery.k8s.io", "EndpointSlice");
/// How long a backend that is up gets to fill in the rules of its configuration.
const FILLING_IN: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq)]
pub(in crate::engine) enum WebhookHealth {
    Proved,
    /// It has endpoints and a CA bundle, and nothing speaks against it. With why it was not proved.
    Likely(String),
    Unknown(String),
    No(String),
    /// A pod would serve it, and nodes are simulated.
    Never,
}

#[derive(Clone, Copy, Default)]
pub(in crate::engine) struct ProbeOptions<'a> {
    /// Register a twin. Otherwise nothing is written.
    pub(in crate::engine) may_probe: bool,
    /// Objects that can stand for their kind in a trial.
    pub(in crate::engine) examples: &'a [Object],
}

pub(super) struct Prober {
    twins: Arc<ProbeOwner>,
    hasher: RandomState,
    /// By configuration, webhook, and whether a twin is used.
    all: Mutex<HashMap<(ObjectId, String, bool), ProbeTask>>,
    pub(super) answered: Arc<Notify>,
}

struct ProbeTask {
    /// A digest of all that its answer depends on.
    version: u64,
    answer: Arc<Mutex<Option<ProbeResult>>>,
    _task: JoinSet<()>,
}

impl Prober {
    pub(super) fn new(twins: Arc<ProbeOwner>) -> Self {
        Self { twins, hasher: RandomState::new(), all: Mutex::default(), answered: Arc::default() }
    }
}

impl ClusterView {
    /// Every webhook configuration in the cluster, or `None` if this user may not see them.
    pub(in crate::engine) fn configurations(
        &self,
    ) -> Result<Option<impl Iterator<Item = &Value>>, NotSynced> {
        let [mutating, validating] =
            [MUTATING, VALIDATING].map(|kind| self.get_or_watch(Resource::v1(kind).in_namespace("")));
        let feeds: Vec<&Store> = mutating?.into_iter().chain(validating?).collect();
        let is_real = |configuration: &&Value| {
            configuration.label(probe::RUN_LABEL).is_none() && !configuration.is_terminating()
        };
        Ok((!feeds.is_empty()).then(|| feeds.into_iter().flat_map(Store::objects).filter(is_real)))
    }

    pub(in crate::engine) fn skips(&self, configuration: &Value, webhook: &Value) -> bool {
        admission::is_named(self.skipped_webhooks.iter().map(String::as_str), configuration, webhook)
    }

    /// The names to skip that are of no webhook, in the cluster or in the `input`.
    pub(in crate::engine) fn unknown_webhooks(&self, input: &[Object]) -> Vec<&String> {
        let Ok(Some(live)) = self.configurations() else { return Vec::new() };
        let all: Vec<&Value> = live.chain(input.iter().map(|object| &object.body)).collect();
        let is_known = |name: &str| {
            all.iter().any(|body| {
                body["webhooks"]
                    .items()
                    .iter()
                    .any(|webhook| admission::is_named([name].into_iter(), body, webhook))
            })
        };
        self.skipped_webhooks.iter().filter(|name| !is_known(name)).collect()
    }

    /// Whether any pod stands behind a Service, ready or not.
    pub(in crate::engine) fn has_pods_behind(&self, reference: &Value) -> Result<bool, NotSynced> {
        let Some(services) = self.service_feed(reference)? else { return Ok(true) };
        let Some(service) = services.objects().next() else { return Ok(false) };
        let (Some(selector), Some(pods)) = (selector::of_pods(service), self.pod_feed(service)?) else {
            return Ok(true);
        };
        Ok(pods
            .objects()
            .any(|pod| !pod.is_terminating() && selector::matches(&selector, &pod["metadata"]["labels"])))
    }

    fn service_feed(&self, reference: &Value) -> Result<Option<&Store>, NotSynced> {
        self.get_or_watch(
            Resource::v1(kinds::SERVICE)
                .in_namespace(reference["namespace"].text())
                .named(reference["name"].text()),
        )
    }

    pub(super) fn evaluate_webhooks(
        &self,
        configuration: &Value,
        inquiry: ProbeOptions<'_>,
    ) -> Result<Verdict, NotSynced> {
        let evaluate = |webhook: &Value| {
            let name = webhook["name"].text();
            if self.skips(configuration, webhook) {
                return Ok((2, Verdict::waived(Some(&format!("{name} is skipped")))));
            }
            Ok(match self.serving(configuration, webhook, inquiry)? {
                WebhookHealth::Proved => (0, Verdict::ready("proved to serve")),
                WebhookHealth::Likely(why) => {
                    (1, Verdict::ready(format!("has endpoints and a CA bundle; not probed, since {why}")))
                }
                WebhookHealth::Unknown(why) => {
                    (3, Verdict::unverified(format!("{name} was not proved to serve, since {why}")))
                }
                WebhookHealth::No(why) => (4, Verdict::pending(format!("{name} does not serve: {why}"))),
                WebhookHealth::Never => (
                    5,
                    Verdict::failed(format!(
                        "{name} is served by a pod, and simulated nodes run no containers"
                    )),
                ),
            })
        };
        // Every trial is started before any answer is missed.
        let verdicts: Vec<Result<(u8, Verdict), NotSynced>> =
            configuration["webhooks"].items().iter().rev().map(evaluate).collect();
        let worst =
            verdicts.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().max_by_key(|(rank, _)| *rank);
        Ok(worst.map_or(Verdict::ready(""), |(_, verdict)| verdict))
    }

    pub(in crate::engine) fn serving(
        &self,
        configuration: &Value,
        webhook: &Value,
        inquiry: ProbeOptions<'_>,
    ) -> Result<WebhookHealth, NotSynced> {
        let mut endpoints = None;
        if let Some(reference) = admission::service(webhook) {
            if self.reporter.is_simulated() {
                return Ok(WebhookHealth::Never);
            }
            endpoints = match self.endpoints(reference)? {
                Ok(endpoints) => endpoints,
                Err(why) => return Ok(WebhookHealth::No(why)),
            };
            if webhook["clientConfig"]["caBundle"].text().len() <= "Cg==".len() {
                return Ok(WebhookHealth::No("its CA bundle is missing".into()));
            }
        }
        let version = self.trials.hasher.hash_one((webhook, &endpoints));
        let trial =
            |with_twin: bool| (ObjectId::of(configuration), webhook["name"].text().to_owned(), with_twin);
        let has_twin = self.trials.all.lock().get(&trial(true)).is_some_and(|trial| trial.version == version);
        let why = match (inquiry.may_probe || has_twin)
            .then(|| self.answer(trial(true), version, webhook, inquiry))
            .transpose()?
        {
            Some(ProbeResult::Serves) => return Ok(WebhookHealth::Proved),
            Some(ProbeResult::Fails(why)) => return Ok(WebhookHealth::No(why)),
            Some(ProbeResult::Unknown(why)) => why,
            None => "that takes a write".into(),
        };
        Ok(match self.answer(trial(false), version, webhook, inquiry)? {
            ProbeResult::Serves => WebhookHealth::Proved,
            ProbeResult::Fails(why) => WebhookHealth::No(why),
            ProbeResult::Unknown(_) if endpoints.is_some() && !webhook["rules"].items().is_empty() => {
                WebhookHealth::Likely(why)
            }
            ProbeResult::Unknown(_) => WebhookHealth::Unknown(why),
        })
    }

    /// The ready addresses behind a Service, if they can be known, or why there are none.
    fn endpoints(&self, reference: &Value) -> Result<Result<Option<Vec<&Value>>, String>, NotSynced> {
        let (namespace, name) = (reference["namespace"].text(), reference["name"].text());
        let slices = self.get_or_watch(
            Resource::v1(ENDPOINT_SLICE)
                .in_namespace(namespace)
                .with_labels(format!("kubernetes.io/service-name={name}")),
        );
        let (Some(services), Some(slices)) = (self.service_feed(reference)?, slices?) else {
            return Ok(Ok(None));
        };
        let endpoints = slices.objects().flat_map(|slice| slice["endpoints"].items());
        let ready: Vec<&Value> = endpoints
            .filter(|endpoint| endpoint["conditions"]["ready"] != false)
            .map(|endpoint| &endpoint["addresses"])
            .collect();
        Ok(match services.objects().next() {
            None => Err(format!("service/{name} in {namespace} does not exist")),
            Some(service) if service["spec"]["type"] == "ExternalName" => Ok(None),
            Some(_) if ready.is_empty() => {
                Err(format!("service/{name} in {namespace} has no ready endpoints"))
            }
            Some(_) => Ok(Some(ready)),
        })
    }

    fn answer(
        &self,
        key: (ObjectId, String, bool),
        version: u64,
        webhook: &Value,
        inquiry: ProbeOptions<'_>,
    ) -> Result<ProbeResult, NotSynced> {
        let mut trials = self.trials.all.lock();
        if let Some(trial) = trials.get(&key).filter(|trial| trial.version == version) {
            return trial.answer.lock().clone().ok_or(NotSynced);
        }
        let (client, with_twin, name) = (self.client.clone(), key.2, key.1.clone());
        let (answer, answered) = (Arc::<Mutex<Option<ProbeResult>>>::default(), self.trials.answered.clone());
        let slot = answer.clone();
        let tell = move |answer: ProbeResult| {
            if slot.lock().replace(answer.clone()) != Some(answer) {
                answered.notify_one();
            }
        };
        let (has_rules, fails_open) = (!webhook["rules"].items().is_empty(), admission::fails_open(webhook));
        let home = probe::intercepted_namespace(webhook);
        let trace =
            (name.ends_with(credentials::WEBHOOK_DOMAIN) && home.is_some()).then_some(credentials::MARK);
        let sample = self.sample(webhook, inquiry.examples);
        let probe = sample.as_ref().filter(|_| with_twin).map(|(resource, sample)| {
            let id = format!("{:x}", self.trials.hasher.hash_one(&key));
            Probe::new(
                webhook,
                &sample.object,
                &resource.plural,
                (self.trials.twins.begin(), &id, &format!("{version:x}")),
            )
        });
        let mut task = JoinSet::new();
        task.spawn(async move {
            let on_failure = |why: String| tell(ProbeResult::Fails(why));
            tell(match (sample, probe) {
                (Some((resource, sample)), Some(probe)) => {
                    webhook_probe::probe(&client, &resource, &probe, sample.may_be_invalid, on_failure).await
                }
                (Some((resource, Sample { mut object, .. })), None) if !fails_open || trace.is_some() => {
                    if let Some(home) = home.filter(|_| resource.namespaced) {
                        object["metadata"]["namespace"] = home.into();
                    }
                    webhook_probe::probe_by_dry_run(&client, &resource, &object, &name, trace, on_failure)
                        .await
                }
                (Some(_), None) => ProbeResult::Unknown(String::new()),
                (None, _) if has_rules => {
                    ProbeResult::Unknown("the cluster serves no kind that it intercepts".into())
                }
                (None, _) => {
                    tokio::time::sleep(if with_twin { FILLING_IN } else { Duration::ZERO }).await;
                    ProbeResult::Unknown("it has no rules".into())
                }
            });
        });
        trials.insert(key, ProbeTask { version, answer, _task: task });
        Err(NotSynced)
    }

    fn sample(&self, webhook: &Value, examples: &[Object]) -> Option<(Resource, Sample)> {
        let describe = |resource: &'_ Resource| {
            (resource.api_version(), resource.kind.kind.clone(), resource.plural.clone(), resource.namespaced)
        };
        let served: Vec<probe::Served> = self.discovery.resources().iter().map(describe).collect();
        let mut sample = probe::sample(webhook, &served, examples)?;
        if let Some(labels) = webhook["objectSelector"].get("matchLabels").filter(|labels| labels.is_object())
        {
            sample.object["metadata"]["labels"] = labels.clone();
        }
        match self
            .discovery
            .find(&GroupKind::of(&sample.object), sample.object["apiVersion"].text().rsplit('/').next())
        {
            Lookup::Served(resource) => Some((resource.clone(), sample)),
            _ => None,
        }
    }
}
