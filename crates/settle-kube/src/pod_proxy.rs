//! Sends an HTTP request to a pod or a Service by way of the API server, which works wherever `kubectl proxy` does.

use std::time::Duration;

use http::{
    Request,
    header::{HOST, USER_AGENT},
};
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use settle_core::{Json, ObjectId, kinds};
use tokio::time::{Instant, timeout_at};
use tower::ServiceExt;

use crate::{client::Client, error::ApiError, request, resource::Resource};

const POD_TIMEOUT: Duration = Duration::from_secs(3);
const SERVICE_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of an answer is read.
const MAX_BODY_BYTES: usize = 1 << 20;

/// A port of a pod.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub namespace: String,
    pub pod: String,
    /// This is `http` or `https`. The API server does not check the pod's certificate.
    pub scheme: &'static str,
    pub port: i64,
}

/// What an application has answered.
pub struct Answer {
    pub status: u16,
    /// The beginning of the body, if it was asked for.
    pub body: Vec<u8>,
}

/// A client for the `proxy` subresource of pods and Services.
pub struct PodProxy(Client);

impl PodProxy {
    pub fn new(client: &Client) -> Self {
        Self(client.clone())
    }

    /// Returns the status code with which the pod answers a GET, or `None` if the API server cannot get the request there.
    pub async fn get(&self, endpoint: &Endpoint, host: &str, path: &str) -> Option<u16> {
        self.try_get(endpoint, host, path).await.ok()
    }

    /// Does the same as [`Self::get`], but says why there is no answer.
    pub async fn try_get(&self, endpoint: &Endpoint, host: &str, path: &str) -> Result<u16, ApiError> {
        let Endpoint { namespace, pod, scheme, port } = endpoint;
        let target = Resource::v1(kinds::POD).path(namespace, &format!("{scheme}:{pod}:{port}"));
        Ok(self.send(&target, host, path, None, Instant::now() + POD_TIMEOUT).await?.status)
    }

    /// Returns what one of the pods behind a Service answers to a GET. The body is read only until it has the text `wanted`.
    pub async fn get_from_service(
        &self,
        ObjectId { namespace, name, .. }: &ObjectId,
        (scheme, port): (&str, &str),
        path: &str,
        wanted: Option<&str>,
    ) -> Result<Answer, ApiError> {
        let target = Resource::v1(kinds::SERVICE).path(namespace, &format!("{scheme}:{name}:{port}"));
        let host = format!("{name}.{namespace}.svc");
        let deadline = Instant::now() + SERVICE_TIMEOUT;
        match self.send(&target, &host, path, wanted, deadline).await {
            // A proxy may have closed the connection under this request.
            Err(ApiError::Unreachable(_)) if Instant::now() < deadline => {
                self.send(&target, &host, path, wanted, deadline).await
            }
            answer => answer,
        }
    }

    /// Sends one request. It is an error if the answer is the API server's own.
    async fn send(
        &self,
        target: &str,
        host: &str,
        path: &str,
        wanted: Option<&str>,
        deadline: Instant,
    ) -> Result<Answer, ApiError> {
        let request = Request::get(format!("{target}/proxy{path}"))
            .header(HOST, host)
            .header(USER_AGENT, request::USER_AGENT)
            .body(Full::default())
            .map_err(|error| ApiError::Unreachable(error.to_string()))?;
        // Under HTTP/2 the API server would pass on its own name in place of the `Host` header.
        let response = timeout_at(deadline, self.0.http1_pool().await?.oneshot(request)).await;
        let response = response.map_err(|_| ApiError::Unreachable("no answer".into()))?;
        let (head, mut stream) = response.map_err(ApiError::from_transport)?.into_parts();
        let status = head.status.as_u16();
        // The query is left out, since it may hold a token.
        tracing::debug!(
            "GET {target}/proxy{} for {host} {status}",
            path.split('?').next().unwrap_or_default()
        );

        // An error is read to its end, to see whose it is. A body that never ends counts as far as it has come.
        let mut body = Vec::new();
        let lacks_text =
            |body: &[u8]| wanted.is_some_and(|text| !String::from_utf8_lossy(body).contains(text));
        while (status >= 400 || lacks_text(&body))
            && body.len() < MAX_BODY_BYTES
            && let Ok(Some(frame)) = timeout_at(deadline, stream.frame()).await
        {
            body.extend(frame.map_err(ApiError::from_transport)?.into_data().unwrap_or_default());
        }
        body.truncate(MAX_BODY_BYTES);
        let is_a_status = |body: Value| body["kind"] == "Status" && body["apiVersion"].text() == "v1";
        if status >= 400 && serde_json::from_slice(&body).is_ok_and(is_a_status) {
            return Err(ApiError::from_response(head.status, &head.headers, &body));
        }
        Ok(Answer { status, body })
    }
}
