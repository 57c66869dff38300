//! Reads the evidence that is not in a cluster's objects, namely container logs and the API server's uptime.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use settle_core::{ObjectId, diagnosis::Log, kinds, mask::Mask, timestamps};

use crate::{Client, Resource};

const MAX_LOG_BYTES: usize = 1 << 20;

/// Returns a mask that hides the values of these Secrets. Those that this user may not read are left out.
pub async fn mask(client: &Client, secrets: impl IntoIterator<Item = &ObjectId>) -> Mask {
    let resource = Resource::v1(kinds::SECRET);
    let reads: Vec<_> =
        secrets.into_iter().map(|id| client.get(&resource, &id.namespace, &id.name)).collect();
    let mut mask = Mask::default();
    for read in join_all(reads).await {
        if let Ok(Some(secret)) = read {
            mask.add(&secret);
        }
    }
    mask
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
    // The kubelet sends this in place of a log that it has just removed.
    if text.starts_with("unable to retrieve container logs") {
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
