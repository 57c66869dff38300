//! One probe of one webhook, as a task that runs beside the event loop.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    time::Duration,
};

use futures::future::join_all;
use serde_json::Value;
use settle_core::{
    Json, ObjectId,
    admission::{
        self,
        probe::{self, Probe, Sample},
    },
    credentials,
};
use settle_kube::{
    ApiError, Backoff, Client, Resource,
    pod_proxy::{Endpoint, PodProxy},
    webhook_probe::{self, ProbeResult},
};
use tokio::time::sleep;

use crate::guard::ProbeOwner;

/// How long a webhook that has no rules is given. Some backends fill in their own rules once they are up.
const RULES_TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses after a spread probe has failed. They are long, since each round leaves idle connections with the backend.
const FIRST_SPREAD_PAUSE: Duration = Duration::from_millis(500);
const MAX_SPREAD_PAUSE: Duration = Duration::from_secs(10);

/// The ways to find out whether a webhook serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ProbeMethod {
    /// Register a temporary copy of the webhook that fails closed, and send it a dry run. This can prove that the
    /// webhook serves, and it writes to the cluster.
    ProbeWebhook,
    /// Send a dry run to the webhook itself. This writes nothing, and mostly can show only that the webhook fails.
    DryRun,
    /// Send a request to each pod through the API server's proxy. This writes nothing, and shows which pods answer at all.
    EachPod,
    /// Do as `ProbeWebhook` does over this many new connections, so as to reach every endpoint.
    Spread(usize),
}

/// Identifies a probe. A new task with the same key replaces the old one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ProbeKey {
    pub(super) configuration: ObjectId,
    pub(super) webhook: String,
    pub(super) method: ProbeMethod,
}

/// A probe that is ready to run.
pub(crate) struct ProbeTask {
    pub(crate) key: ProbeKey,
    /// A hash of the webhook and its endpoints. A result holds only while those stay the same.
    pub(super) version: u64,
    pub(super) webhook: Value,
    /// An object that the webhook would intercept, if the cluster serves any such kind.
    pub(super) sample: Option<(Resource, Sample)>,
    /// The pods behind the webhook, as far as they are known.
    pub(super) pods: Vec<Endpoint>,
}

/// What a probe has found so far.
pub(crate) struct ProbeReport {
    pub(super) key: ProbeKey,
    pub(super) version: u64,
    pub(super) result: ProbeResult,
}

impl ProbeTask {
    /// Probes until the webhook serves or nothing more can be learnt. `report` hears of each failed attempt, and of the
    /// final result.
    pub(crate) async fn run(self, client: &Client, owner: &ProbeOwner, report: impl Fn(ProbeReport)) {
        let report = |result| report(ProbeReport { key: self.key.clone(), version: self.version, result });
        let on_failure = |why| report(ProbeResult::Fails(why));
        let result = match (&self.sample, self.key.method) {
            (_, ProbeMethod::EachPod) => self.ask_each_pod(client, on_failure).await,
            (None, _) => self.without_sample().await,
            (Some((resource, sample)), ProbeMethod::ProbeWebhook) => {
                let probe = self.probe(owner, resource, sample, 1, 0);
                webhook_probe::probe(client, resource, &probe, sample.may_be_invalid, on_failure).await
            }
            (Some((resource, sample)), ProbeMethod::Spread(connections)) => {
                let mut backoff = Backoff::new(FIRST_SPREAD_PAUSE, MAX_SPREAD_PAUSE);
                let mut round = 0;
                loop {
                    round += 1;
                    let probe = self.probe(owner, resource, sample, connections, round);
                    match webhook_probe::probe(client, resource, &probe, sample.may_be_invalid, drop).await {
                        ProbeResult::Fails(why) => on_failure(why),
                        result => break result,
                    }
                    sleep(backoff.pause()).await;
                }
            }
            (Some((resource, sample)), ProbeMethod::DryRun) => {
                self.dry_run(client, resource, sample.object.clone(), on_failure).await
            }
        };
        report(result);
    }

    /// Returns the probe to register. That of each `round` is distinct, and so gets new connections.
    fn probe(
        &self,
        owner: &ProbeOwner,
        resource: &Resource,
        sample: &Sample,
        connections: usize,
        round: u32,
    ) -> Probe {
        let id = format!("{:x}", hash(&self.key));
        let version = format!("{:x}", hash((self.version, round)));
        let names = (owner.label_new_probe(), id.as_str(), version.as_str());
        Probe::new(&self.webhook, &sample.object, &resource.plural, names, connections)
    }

    /// Asks until every pod answers. If none does, it may be the proxy that does not work, and nothing is known.
    async fn ask_each_pod(&self, client: &Client, on_failure: impl Fn(String)) -> ProbeResult {
        let proxy = PodProxy::new(client);
        let mut backoff = Backoff::default();
        let mut has_worked = false;
        loop {
            let answers = join_all(self.pods.iter().map(|pod| proxy.try_get(pod, &pod.pod, "/"))).await;
            has_worked |= answers.iter().any(Result::is_ok);
            // A backend need not answer a GET, so one that hangs up shows nothing either way.
            let hangs_up = |error: &ApiError| error.to_string().ends_with("EOF");
            let is_silent =
                |answer: &Result<u16, ApiError>| answer.as_ref().is_err_and(|error| !hangs_up(error));
            match self.pods.iter().zip(&answers).find(|(_, answer)| is_silent(answer)) {
                Some((Endpoint { pod, port, .. }, _)) if has_worked => {
                    on_failure(format!("pod/{pod} is ready, and does not answer on port {port}"));
                }
                _ if has_worked && answers.iter().all(Result::is_ok) => return ProbeResult::Serves,
                _ => return ProbeResult::Unknown(String::new()),
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn dry_run(
        &self,
        client: &Client,
        resource: &Resource,
        mut sample: Value,
        on_failure: impl Fn(String),
    ) -> ProbeResult {
        let name = &self.key.webhook;
        let namespace = probe::intercepted_namespace(&self.webhook);
        // Settle's own injector annotates every pod, so a dry run shows whether it was called.
        let is_injector = name.ends_with(credentials::WEBHOOK_DOMAIN) && namespace.is_some();
        if admission::fails_open(&self.webhook) && !is_injector {
            return ProbeResult::Unknown(String::new());
        }
        if let Some(namespace) = namespace
            && resource.namespaced
        {
            sample["metadata"]["namespace"] = namespace.into();
        }
        let annotation = is_injector.then_some(credentials::INJECTED_KEY);
        webhook_probe::probe_by_dry_run(client, resource, &sample, name, annotation, on_failure).await
    }

    async fn without_sample(&self) -> ProbeResult {
        if !self.webhook["rules"].items().is_empty() {
            return ProbeResult::Unknown("the cluster serves no kind that it intercepts".into());
        }
        if self.key.method == ProbeMethod::ProbeWebhook {
            // If rules appear meanwhile, the webhook's version changes and a new task replaces this one.
            sleep(RULES_TIMEOUT).await;
        }
        ProbeResult::Unknown("it has no rules".into())
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
