//! One probe of one webhook, as a task that runs beside the event loop.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    time::Duration,
};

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
    Client, Resource,
    webhook_probe::{self, ProbeResult},
};

use crate::guard::ProbeOwner;

/// How long a webhook that has no rules is given. Some backends fill in their own rules once they are up.
const RULES_TIMEOUT: Duration = Duration::from_secs(10);

/// The two ways to find out whether a webhook serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ProbeMethod {
    /// Register a temporary copy of the webhook that fails closed, and send it a dry run. This can prove that the
    /// webhook serves, and it writes to the cluster.
    ProbeWebhook,
    /// Send a dry run to the webhook itself. This writes nothing, and mostly can show only that the webhook fails.
    DryRun,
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
            (None, _) => self.without_sample().await,
            (Some((resource, sample)), ProbeMethod::ProbeWebhook) => {
                let id = format!("{:x}", hash(&self.key));
                let version = format!("{:x}", self.version);
                let names = (owner.label_new_probe(), id.as_str(), version.as_str());
                let probe = Probe::new(&self.webhook, &sample.object, &resource.plural, names);
                webhook_probe::probe(client, resource, &probe, sample.may_be_invalid, on_failure).await
            }
            (Some((resource, sample)), ProbeMethod::DryRun) => {
                self.dry_run(client, resource, sample.object.clone(), on_failure).await
            }
        };
        report(result);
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
            tokio::time::sleep(RULES_TIMEOUT).await;
        }
        ProbeResult::Unknown("it has no rules".into())
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
