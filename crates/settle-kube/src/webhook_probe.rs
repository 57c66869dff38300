//! Finds out through the API server whether a webhook serves. [`settle_core::admission::probe`] explains the method.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use kube::core::response::reason;
use serde_json::Value;
use settle_core::{
    Json,
    admission::{
        MUTATING,
        probe::{self, Probe, RUN_LABEL},
    },
};
use tokio::time::{Instant, sleep};

use crate::{
    backoff::Backoff,
    client::Client,
    error::ApiError,
    resource::Resource,
    retry::{self, RetryClass},
};

/// How many fresh connections must confirm that a webhook serves. Behind a load balancer each may reach another API
/// server, and each API server finds the webhook's backend by itself.
const FRESH_CONNECTIONS: usize = 3;
/// How many trials of a spread probe are under way at once. Each costs the backend a TLS handshake.
const TRIALS_AT_ONCE: usize = 4;
/// How long the API server may take to load a probe webhook. After that, the sample is taken never to reach it.
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long without reaching the probe webhook, it is registered again. Another run may have deleted it, because
/// each run starts by deleting the probe webhooks that it finds.
const REGISTER_AGAIN_AFTER: Duration = Duration::from_millis(2500);

#[derive(Debug, Clone, PartialEq)]
pub enum ProbeResult {
    Serves,
    /// The API server could not call the webhook, for this reason.
    Fails(String),
    /// Nothing could be found out, for this reason.
    Unknown(String),
}

/// What one trial has shown.
#[derive(PartialEq)]
enum Trial {
    Serves,
    /// The API server could not call the probe webhook, for this reason.
    Fails(String),
    /// The sample did not get as far as the control webhook. The text is what the API server said instead.
    NotReached(String),
    /// An outage of the API server got in the way.
    Interrupted,
}

/// Registers a probe webhook, and sends trials to it until it serves or it is clear that nothing can be found out.
/// `on_failure` is given the reason for each failed trial.
///
/// A spread probe ends at its first failure. If it went on, its connections would gather on the pods that work.
pub async fn probe(
    client: &Client,
    resource: &Resource,
    probe: &Probe,
    may_be_invalid: bool,
    on_failure: impl Fn(String),
) -> ProbeResult {
    let client = client.without_lease();
    let configurations = Resource::v1(MUTATING);
    let mut backoff = Backoff::default();
    let mut unreached_since = Instant::now();
    let mut registered = None;
    let result = loop {
        if registered.is_none() || unreached_since.elapsed() > REGISTER_AGAIN_AFTER {
            match client.apply(&configurations, &probe.configuration).await {
                Ok(written) => registered = Some(written.object),
                Err(error) if error.code() == Some(403) => {
                    break ProbeResult::Unknown("this user may not register a probe".into());
                }
                Err(error) => break ProbeResult::Unknown(format!("a probe cannot be registered: {error}")),
            }
        }
        match trial_on_all_connections(&client, resource, probe).await {
            Trial::Serves => break ProbeResult::Serves,
            Trial::Fails(why) if may_be_invalid && probe::was_reached(&why) => {
                break ProbeResult::Unknown(
                    "it answers, but only a real object could show that it works".into(),
                );
            }
            Trial::Fails(why) if probe.is_spread() => break ProbeResult::Fails(why),
            Trial::Fails(why) => {
                unreached_since = Instant::now();
                on_failure(why);
            }
            Trial::NotReached(why)
                if unreached_since.elapsed() > LOAD_TIMEOUT || probe::is_forbidden(&why) =>
            {
                break ProbeResult::Unknown(format!("a probe does not reach it: {why}"));
            }
            Trial::NotReached(_) => {}
            Trial::Interrupted => unreached_since = Instant::now(),
        }
        sleep(backoff.pause()).await;
    };
    if let Some(configuration) = registered {
        // If this fails, the cleanup at the end of the run tries again.
        let _ = client.delete(&configurations, &configuration, None).await;
    }
    result
}

/// Makes a trial on the client's own connection. If that succeeds, it returns the first to fail on fresh connections.
async fn trial_on_all_connections(client: &Client, resource: &Resource, probe: &Probe) -> Trial {
    let first = trial(client, resource, probe).await;
    if first != Trial::Serves || probe.is_spread() {
        return first;
    }
    let others: Vec<Client> = (0..FRESH_CONNECTIONS).map(|_| client.reconnected()).collect();
    let trials = join_all(others.iter().map(|other| trial(other, resource, probe))).await;
    trials.into_iter().find(|trial| *trial != Trial::Serves).unwrap_or(Trial::Serves)
}

/// Sends the control, the trials and the control again. The two controls show that the probe webhook was loaded throughout.
async fn trial(client: &Client, resource: &Resource, probe: &Probe) -> Trial {
    let refusal_of = |object| refusal_of(client, resource, object);
    let Some(before) = refusal_of(&probe.control).await else { return Trial::Interrupted };
    if !probe::is_from_control(&before) {
        return Trial::NotReached(before);
    }
    let trials: Vec<_> = probe.trials.iter().map(refusal_of).collect();
    let answers: Vec<Option<String>> = stream::iter(trials).buffer_unordered(TRIALS_AT_ONCE).collect().await;
    let Some(answers) = answers.into_iter().collect::<Option<Vec<String>>>() else {
        return Trial::Interrupted;
    };
    let Some(after) = refusal_of(&probe.control).await else { return Trial::Interrupted };
    match answers.iter().find_map(|answer| probe::failure_of_probe_webhook(answer)) {
        Some(why) => Trial::Fails(why.into()),
        None if probe::is_from_control(&after) => Trial::Serves,
        None => Trial::NotReached(after),
    }
}

/// Returns what the API server says to a dry run of `object`, or `None` if an outage gets in the way.
async fn refusal_of(client: &Client, resource: &Resource, object: &Value) -> Option<String> {
    match client.dry_run_create_once(resource, object).await {
        Ok(_) => Some("the API server has not loaded it".to_owned()),
        Err(error) if is_outage(&error) => None,
        Err(error) => Some(error.to_string()),
    }
}

/// Returns true if the error says nothing about the sample. A 500 is about the sample only if it comes from admission,
/// which gives it the reason `InternalError`.
fn is_outage(error: &ApiError) -> bool {
    match retry::classify(error) {
        RetryClass::Transient => true,
        RetryClass::PermanentIfRepeated => {
            error.status().is_some_and(|status| status.reason != reason::INTERNAL_ERROR)
        }
        _ => false,
    }
}

/// Repeats a dry run of `sample` until it no longer shows that `webhook` fails. This needs no probe webhook, but it can
/// prove that the webhook serves only if the webhook is known to add an `annotation`.
pub async fn probe_by_dry_run(
    client: &Client,
    resource: &Resource,
    sample: &Value,
    webhook: &str,
    annotation: Option<&str>,
    on_failure: impl Fn(String),
) -> ProbeResult {
    let mut backoff = Backoff::default();
    loop {
        match (client.dry_run_create_once(resource, sample).await, annotation) {
            (Ok(object), Some(annotation)) if object.annotation(annotation).is_some() => {
                return ProbeResult::Serves;
            }
            (Ok(_), Some(_)) => on_failure("it leaves a pod as it was".into()),
            (Ok(_), None) => return ProbeResult::Unknown(String::new()),
            // The API server did not answer, so the dry run is made again.
            (Err(error), _) if error.code().is_none() => {}
            (Err(error), _) => match probe::failure_of(webhook, &error.to_string()) {
                Some(why) if !probe::was_reached(why) => on_failure(why.into()),
                _ => return ProbeResult::Unknown(String::new()),
            },
        }
        sleep(backoff.pause()).await;
    }
}

/// Deletes the probe webhooks of one run, or of all runs. A run that is still going registers its own again.
pub async fn delete_probes(client: &Client, run: Option<&str>) {
    let client = client.without_lease();
    let configurations = Resource::v1(MUTATING);
    let selector = run.map_or(RUN_LABEL.into(), |run| format!("{RUN_LABEL}={run}"));
    // Errors are ignored. A user who may not list them has made none, and one that stays matches no real object.
    let found = client.list(&configurations.in_namespace("").with_labels(selector)).await.unwrap_or_default();
    join_all(found.iter().map(|configuration| client.delete(&configurations, configuration, None))).await;
}
