//! The one time limit of a run.

use std::time::Duration;

use settle_core::{Class, Error, Result, text};
use settle_kube::Client;
use tokio::time::{Instant, timeout_at};

/// How long a run may take unless the user says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// Longer timeouts are cut to this, so that adding one to the present time cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The time at which a run gives up. Nothing else ends the retries of a transient error.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { at: Instant::now() + timeout.min(MAX_TIMEOUT), timeout }
    }

    /// Returns the error for a run that has reached this deadline because of `cause`.
    pub fn missed(&self, cause: &str) -> Error {
        Error::new(Class::NotReady, format!("not ready after {}: {cause}", text::duration(self.timeout)))
    }

    /// Runs `work` until the deadline. If the deadline comes first, the error says "still {doing}".
    pub async fn bound<T>(&self, doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout_at(self.at, work).await.unwrap_or_else(|_| Err(self.missed(&format!("still {doing}"))))
    }

    /// Waits for requests to the API server until the deadline. Only an outage can hold those up, so if the deadline
    /// comes first, the error describes the outage.
    pub async fn bound_requests<T>(
        &self,
        client: &Client,
        requests: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        timeout_at(self.at, requests).await.unwrap_or_else(|_| Err(self.missed_in_outage(client)))
    }

    /// Returns the error for a run that has reached this deadline while it waited for the API server.
    pub(crate) fn missed_in_outage(&self, client: &Client) -> Error {
        if let Some(plugin) = client.awaited_plugin() {
            return self.missed(&format!("still waiting for the credential plugin {plugin}"));
        }
        let cause = client.outage().unwrap_or_else(|| {
            let last_error =
                client.last_retried_error().map_or_else(|| "no answer".into(), |error| error.to_string());
            format!("the API server at {}: {last_error}", client.server())
        });
        self.missed(&cause)
    }
}
