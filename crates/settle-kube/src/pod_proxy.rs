//! Sends an HTTP request to a pod by way of the API server, which works wherever `kubectl proxy` does.

use std::time::Duration;

use http::{
    Request,
    header::{HOST, USER_AGENT},
};
use http_body_util::{BodyExt, Full, Limited};
use serde_json::Value;
use settle_core::{Json, kinds};
use tower::ServiceExt;

use crate::{client::Client, dial::Pool, request, resource::Resource};

const TIMEOUT: Duration = Duration::from_secs(3);
/// How much of an error response is read, to see whether it is a `Status` from the API server.
const MAX_STATUS_BYTES: usize = 64 << 10;

/// A port of a pod.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub namespace: String,
    pub pod: String,
    /// This is `http` or `https`. The API server does not check the pod's certificate.
    pub scheme: &'static str,
    pub port: i64,
}

/// A client for the `proxy` subresource of pods.
pub struct PodProxy(Pool);

impl PodProxy {
    pub fn new(client: &Client) -> Self {
        // Under HTTP/2 the API server would pass on its own name in place of the `Host` header.
        Self(client.dialer().http1_pool())
    }

    /// Returns the status code with which the pod answers a GET, or `None` if the API server cannot get the request there.
    pub async fn get(&self, endpoint: &Endpoint, host: &str, path: &str) -> Option<u16> {
        let Endpoint { namespace, pod, scheme, port } = endpoint;
        let target = Resource::v1(kinds::POD).path(namespace, &format!("{scheme}:{pod}:{port}"));
        let request = Request::get(format!("{target}/proxy{path}"))
            .header(HOST, host)
            .header(USER_AGENT, request::USER_AGENT)
            .body(Full::default())
            .ok()?;
        let exchange = async {
            let response = self.0.clone().oneshot(request).await.ok()?;
            let status = response.status().as_u16();
            tracing::debug!("GET {target}/proxy{path} for {host} {status}");
            if status < 400 {
                return Some(status);
            }
            let body = Limited::new(response.into_body(), MAX_STATUS_BYTES).collect().await;
            let body: Value =
                body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()).unwrap_or_default();
            let is_from_the_api_server = body["kind"] == "Status" && body["apiVersion"].text() == "v1";
            if is_from_the_api_server { None } else { Some(status) }
        };
        tokio::time::timeout(TIMEOUT, exchange).await.ok()?
    }
}
