//! One HTTP request to the API server, and its response.

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Version, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use kube::core::{Status, response::reason};
use serde_json::Value;
use settle_core::mask::Mask;
use tokio::sync::watch;
use tower::ServiceExt;

use crate::{dial::Pool, error::ApiError};

pub(crate) const USER_AGENT: &str = concat!("settle/", env!("CARGO_PKG_VERSION"));
const JSON: &str = "application/json";

/// A request that can be sent any number of times.
pub(crate) struct ApiRequest {
    pub(crate) method: Method,
    pub(crate) path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Bytes,
    /// The secret values in the body, which are hidden in any error that comes back.
    mask: Mask,
}

impl ApiRequest {
    pub(crate) fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept: JSON,
            content_type: JSON,
            body: Bytes::new(),
            mask: Mask::default(),
        }
    }

    /// Returns a request that sends `body`. If that is a Secret or a patch for one, set `is_secret`.
    pub(crate) fn write(method: Method, path: String, body: &Value, is_secret: bool) -> Self {
        let mut request = Self { method, body: encode(body).into(), ..Self::get(path) };
        if is_secret {
            request.mask.add(body);
        }
        request
    }

    pub(crate) fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub(crate) fn with_content_type(self, content_type: &'static str) -> Self {
        Self { content_type, ..self }
    }

    /// Sends the request once. A response that is not a success becomes an error.
    pub(crate) async fn send(&self, pool: Pool) -> Result<StreamingResponse, ApiError> {
        let request = Request::builder()
            .method(&self.method)
            .uri(&self.path)
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::USER_AGENT, USER_AGENT)
            .body(Full::new(self.body.clone()))
            .map_err(|error| Status::failure(&error.to_string(), reason::BAD_REQUEST).with_code(400))?;
        let (head, body) = pool.oneshot(request).await.map_err(ApiError::from_transport)?.into_parts();
        tracing::debug!("{} {} {}", self.method, self.path, head.status.as_u16());
        let mut response = StreamingResponse {
            code: head.status.as_u16(),
            headers: head.headers,
            is_multiplexed: head.version == Version::HTTP_2,
            body,
            current_pool: None,
        };
        if head.status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await?;
        Err(ApiError::from_response(head.status, &response.headers, &body).masked(&self.mask))
    }
}

/// A successful response whose body is still to be read.
pub(crate) struct StreamingResponse {
    pub(crate) code: u16,
    pub(crate) headers: HeaderMap,
    /// The response came over HTTP/2, so it shares its connection with the heartbeat.
    pub(crate) is_multiplexed: bool,
    body: Incoming,
    current_pool: Option<watch::Receiver<Pool>>,
}

impl StreamingResponse {
    /// Makes reads of the body fail as soon as the pool in this channel is replaced.
    pub(crate) fn until_replaced(self, current_pool: watch::Receiver<Pool>) -> Self {
        Self { current_pool: Some(current_pool), ..self }
    }

    /// Returns the next piece of the body, or `None` at its end.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        let frame = match &mut self.current_pool {
            Some(current_pool) => unless_replaced(current_pool, self.body.frame()).await?,
            None => self.body.frame().await,
        };
        let frame = frame.transpose().map_err(ApiError::from_transport)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Returns the rest of the body.
    pub(crate) async fn bytes(&mut self) -> Result<Vec<u8>, ApiError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// Waits for `work`, but fails at once if the heartbeat finds the connection dead and replaces its pool.
pub(crate) async fn unless_replaced<T>(
    current_pool: &mut watch::Receiver<Pool>,
    work: impl Future<Output = T>,
) -> Result<T, ApiError> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        _ = current_pool.changed() => Err(ApiError::Unreachable("the connection went silent".into())),
    }
}

/// Returns JSON that means the same when it is read as YAML. The server reads an apply as YAML, which forbids or folds
/// some characters that JSON allows unescaped.
fn encode(body: &Value) -> String {
    let is_special = |c: char| {
        matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    let text = body.to_string();
    if !text.contains(is_special) {
        return text;
    }
    text.chars().map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}
