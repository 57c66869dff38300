//! What every part of the engine needs in order to make requests.

use settle_core::{Result, event::Reporter};
use settle_kube::Client;

use super::{deadline::Deadline, run::LogScope};

/// The cluster to talk to, the time that is left, and where and how much to report.
#[derive(Clone, Copy)]
pub(crate) struct RunContext<'a> {
    pub(crate) client: &'a Client,
    pub(crate) deadline: Deadline,
    pub(crate) reporter: &'a Reporter,
    pub(crate) logs: LogScope,
}

impl RunContext<'_> {
    /// Waits for requests to the API server until the deadline.
    pub(crate) async fn bound_requests<T>(&self, requests: impl Future<Output = Result<T>>) -> Result<T> {
        self.deadline.bound_requests(self.client, requests).await
    }
}
