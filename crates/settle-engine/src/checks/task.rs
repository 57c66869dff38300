//! One request of one check, as a task that runs beside the event loop.

use settle_core::{http_check::HttpCheck, kinds, verdict::Verdict};
use settle_kube::{ApiError, Client, Health, Resource, pod_proxy::PodProxy};

/// A request that is ready to be sent.
pub(crate) struct CheckTask {
    /// The position of its check in the run's list.
    pub(super) index: usize,
    /// Tells the answer from that to a request which was sent before something changed.
    pub(super) round: u64,
    pub(super) check: HttpCheck,
}

/// What the answer to a [`CheckTask`] shows.
pub(crate) struct CheckResult {
    pub(super) index: usize,
    pub(super) round: u64,
    pub(super) verdict: Verdict,
}

impl CheckTask {
    pub(crate) async fn run(self, client: &Client, proxy: &PodProxy) -> CheckResult {
        let verdict = match self.ask(client, proxy).await {
            Ok(verdict) => verdict,
            // A server that is still starting refuses everything.
            Err(error) if error.code() == Some(403) && client.check_health().await == Health::Ready => {
                Verdict::failed(format!("cannot send {}: {error}", self.check.request()))
            }
            Err(error) => {
                Verdict::pending(format!("{} fails: {}", self.check.request(), without_urls(&error)))
            }
        };
        CheckResult { index: self.index, round: self.round, verdict }
    }

    async fn ask(&self, client: &Client, proxy: &PodProxy) -> Result<Verdict, ApiError> {
        let HttpCheck { service: id, path, contains, .. } = &self.check;
        let Some(service) = client.get(&Resource::v1(kinds::SERVICE), &id.namespace, &id.name).await? else {
            return Ok(Verdict::pending(format!("{id} does not exist")));
        };
        let (scheme, port) = match self.check.port_of(&service) {
            Ok(port) => port,
            Err(verdict) => return Ok(verdict),
        };
        let answer = proxy.get_from_service(id, (scheme, &port), path, contains.as_deref()).await?;
        Ok(self.check.evaluate(answer.status, &answer.body))
    }
}

/// Returns the text of an error without any URL that it quotes, since the query may hold a token.
fn without_urls(error: &ApiError) -> String {
    let text = error.to_string();
    text.split(' ').filter(|word| !word.contains("://")).collect::<Vec<_>>().join(" ")
}
