//! Finds out through the API server whether a webhook serves. See [`settle_core::admission::probe`].

use std::time::Duration;

use futures::future::join_all;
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
    ApiError, Client, Resource,
    retry::{self, Backoff, RetryClass},
};

/// Each API server loads a twin by itself, and each new connection may reach another.
const FRESH_CONNECTIONS: usize = 3;
/// How long a twin may take to be loaded before the sample is taken never to reach it.
const LOADING: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq)]
pub enum ProbeResult {
    Serves,
    /// With why the API server could not call it.
    Fails(String),
    /// With why nothing could be found out.
    Unknown(String),
}

/// Goes on until the webhook serves or nothing can be found out. `on_failure` hears of each failed trial.
pub async fn probe(
    client: &Client,
    resource: &Resource,
    probe: &Probe,
    may_be_invalid: bool,
    on_failure: impl Fn(String),
) -> ProbeResult {
    let (client, probe_webhooks) = (client.unfenced(), Resource::v1(MUTATING));
    let (mut backoff, mut loaded_at) = (Backoff::default(), Instant::now());
    let mut probe_webhook = None;
    let answer = loop {
        // Another run that starts removes the twins that it finds.
        if probe_webhook.is_none() || loaded_at.elapsed() > LOADING / 4 {
            match client.apply(&probe_webhooks, &probe.configuration).await {
                Ok(written) => probe_webhook = Some(written.object),
                Err(error) if error.code() == Some(403) => {
                    break ProbeResult::Unknown("this user may not register a probe".into());
                }
                Err(error) => break ProbeResult::Unknown(format!("a probe cannot be registered: {error}")),
            }
        }
        let mut answers = vec![trial(&client, resource, probe).await];
        if answers == [Some(ProbeResult::Serves)] {
            let others: Vec<Client> = (0..FRESH_CONNECTIONS).map(|_| client.reconnected()).collect();
            answers = join_all(others.iter().map(|other| trial(other, resource, probe))).await;
        }
        match answers.into_iter().find(|answer| *answer != Some(ProbeResult::Serves)) {
            None => break ProbeResult::Serves,
            Some(Some(ProbeResult::Fails(why))) if may_be_invalid && probe::was_reached(&why) => {
                break ProbeResult::Unknown(
                    "it answers, but only a real object could show that it works".into(),
                );
            }
            Some(Some(ProbeResult::Unknown(why)))
                if loaded_at.elapsed() > LOADING || why.contains("cannot create resource") =>
            {
                break ProbeResult::Unknown(format!("a probe does not reach it: {why}"));
            }
            Some(Some(ProbeResult::Unknown(_))) => {}
            Some(Some(ProbeResult::Fails(why))) => {
                loaded_at = Instant::now();
                on_failure(why);
            }
            Some(_) => loaded_at = Instant::now(),
        }
        sleep(backoff.pause()).await;
    };
    if let Some(probe_webhook) = probe_webhook {
        let _the_end_of_the_run_tries_again = client.delete(&probe_webhooks, &probe_webhook, None).await;
    }
    answer
}

/// Control, trial and control on one connection. `None` if an outage got in the way.
async fn trial(client: &Client, resource: &Resource, probe: &Probe) -> Option<ProbeResult> {
    let is_outage = |error: &ApiError| {
        retry::classify(error) == RetryClass::Transient
            && !error.to_string().starts_with("Internal error occurred")
    };
    let send = async |object: &Value| match client.dry_run_create(resource, object).await {
        Err(error) if is_outage(&error) => None,
        answer => Some(
            answer.err().map_or_else(|| "the API server has not loaded it".into(), |error| error.to_string()),
        ),
    };
    let before = send(&probe.control).await?;
    if !probe::is_from_control(&before) {
        return Some(ProbeResult::Unknown(before));
    }
    let (answer, after) = (send(&probe.trial).await?, send(&probe.control).await?);
    Some(match probe::failure_of_probe_webhook(&answer) {
        Some(why) => ProbeResult::Fails(why.into()),
        None if probe::is_from_control(&after) => ProbeResult::Serves,
        None => ProbeResult::Unknown(after),
    })
}

/// Goes on until a dry run of `sample` no longer shows that the webhook fails. This writes nothing, and shows
/// that it serves only if it is known to leave a `trace`, which is an annotation.
pub async fn probe_by_dry_run(
    client: &Client,
    resource: &Resource,
    sample: &Value,
    webhook: &str,
    trace: Option<&str>,
    on_failure: impl Fn(String),
) -> ProbeResult {
    let mut backoff = Backoff::default();
    loop {
        match (client.dry_run_create(resource, sample).await, trace) {
            (Ok(object), Some(trace)) if object.annotation(trace).is_some() => return ProbeResult::Serves,
            (Ok(_), Some(_)) => on_failure("it leaves a pod as it was".into()),
            (Ok(_), None) => return ProbeResult::Unknown(String::new()),
            (Err(error), _) => match probe::failure_of(webhook, &error.to_string()) {
                Some(why) if !probe::was_reached(why) => on_failure(why.into()),
                None if error.code().is_none() => {}
                _ => return ProbeResult::Unknown(String::new()),
            },
        }
        sleep(backoff.pause()).await;
    }
}

/// Removes the twins of one run, or of all. A run that is still going makes its own again.
pub async fn delete_probes(client: &Client, run: Option<&str>) {
    let (client, probe_webhooks) = (client.unfenced(), Resource::v1(MUTATING));
    let selector = run.map_or(RUN_LABEL.into(), |run| format!("{RUN_LABEL}={run}"));
    // A user who may not list them has made none, and a twin that stays affects nothing.
    let left = client.list(&probe_webhooks.in_namespace("").with_labels(selector)).await.unwrap_or_default();
    join_all(left.iter().map(|probe_webhook| client.delete(&probe_webhooks, probe_webhook, None))).await;
}
