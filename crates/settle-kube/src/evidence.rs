//! Reads the evidence that is not in a cluster's objects, namely container logs and the API server's uptime.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use settle_core::{ObjectId, Result, diagnosis::Log, kinds, mask::Mask, timestamps};

use crate::{Client, Resource, log_stream::LOG_IS_GONE};

const MAX_LOG_BYTES: usize = 1 << 20;

/// Has every later mask of this client hide the values of a Secret that is about to be changed.
pub fn remember_replaced(client: &Client, secret: &Value) {
    client.replaced_secrets.lock().add(secret);
}

/// Returns a mask that hides the values of these Secrets. Those that this user may not read are left out.
pub async fn mask(client: &Client, secrets: impl IntoIterator<Item = &ObjectId>) -> Mask {
    let resource = Resource::v1(kinds::SECRET);
    let reads: Vec<_> =
        secrets.into_iter().map(|id| client.get(&resource, &id.namespace, &id.name)).collect();
    let mut mask = client.replaced_secrets.lock().clone();
    for read in join_all(reads).await {
        if let Ok(Some(secret)) = read {
            mask.add(&secret);
        }
    }
    mask
}

/// Returns a mask that hides the values of these Secrets, or an error if any of them exists and cannot be read.
pub async fn complete_mask(client: &Client, secrets: &[ObjectId]) -> Result<Mask> {
    let mut mask = client.replaced_secrets.lock().clone();
    for id in secrets {
        let secret = client.get(&Resource::v1(kinds::SECRET), &id.namespace, &id.name).await;
        if let Some(secret) = secret.map_err(|error| error.while_trying_to(&format!("read {id}")))? {
            mask.add(&secret);
        }
    }
    Ok(mask)
}

/// Returns the last `lines` of a container's log with secret values hidden, or `None` if the log cannot be read.
pub async fn log(client: &Client, pod: &ObjectId, log: &Log, lines: usize, mask: &Mask) -> Option<String> {
    let path = Resource::v1(kinds::POD).path(&pod.namespace, &pod.name);
    let container: String = form_urlencoded::byte_serialize(log.container.as_bytes()).collect();
    let query = format!(
        "container={container}&previous={}&tailLines={lines}&limitBytes={MAX_LOG_BYTES}",
        log.previous
    );
    let text = client.try_text(format!("{path}/log?{query}")).await?;
    if text.starts_with(LOG_IS_GONE) {
        return None;
    }
    Some(mask.text(&text))
}

/// Returns how long the API server has been running, or `None` if this user may not read its metrics.
pub async fn uptime(client: &Client) -> Option<Duration> {
    let metrics = client.try_text("/metrics/slis".into()).await?;
    let seconds: f64 =
        metrics.lines().find_map(|line| line.strip_prefix("process_start_time_seconds "))?.parse().ok()?;
    Some(timestamps::age(Timestamp::from_second(seconds as i64).ok()?, client.now()))
}
