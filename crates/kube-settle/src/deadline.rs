//! The one wall-clock limit of a run.

use std::time::Duration;

use settle_core::{Class, Error, Result, text};
use settle_kube::{Client, Health};
use tokio::time::Instant;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        Self { at: Instant::now() + timeout.min(FOREVER), timeout }
    }

    pub(crate) fn missed(&self, what: &str) -> Error {
        Error::new(Class::NotReady, format!("not ready after {}: {what}", text::duration(self.timeout)))
    }

    /// Runs `work`, which is described as "still {doing}" if the deadline comes first.
    pub(crate) async fn bound<T>(&self, doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout_at(self.at, work)
            .await
            .unwrap_or_else(|_| Err(self.missed(&format!("still {doing}"))))
    }

    /// Runs `work`, which only an outage can hold up.
    pub(crate) async fn bound_requests<T>(
        &self,
        client: &Client,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::time::timeout_at(self.at, work).await.unwrap_or_else(|_| {
            let cause = client.last_outage().map_or_else(|| "no answer".into(), |error| error.to_string());
            Err(self.missed(
                &outage(client).unwrap_or_else(|| format!("the API server at {}: {cause}", client.server())),
            ))
        })
    }
}

/// What is wrong with the API server right now, if anything.
pub(crate) fn outage(client: &Client) -> Option<String> {
    match &*client.health().borrow() {
        Health::Unreachable(why) => {
            Some(format!("the API server at {} does not answer: {why}", client.server()))
        }
        Health::Unready(why) => Some(format!("the API server at {} is not ready: {why}", client.server())),
        Health::Ready | Health::Unknown => None,
    }
}
