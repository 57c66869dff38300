//! A successful response that has been read to its end, and how it is decoded.

use http::{HeaderMap, header::WARNING};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{error::ApiError, request::StreamingResponse};

/// The server's answer to a write.
#[derive(Debug)]
pub struct Written {
    pub object: Value,
    /// The write created the object.
    pub created: bool,
    /// The texts of the response's `Warning` headers.
    pub warnings: Vec<String>,
}

pub(super) struct Response {
    code: u16,
    headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Response {
    pub(super) async fn read(mut response: StreamingResponse) -> Result<Self, ApiError> {
        Ok(Self { body: response.bytes().await?, code: response.code, headers: response.headers })
    }

    /// Decodes the body. If it is not JSON at all, the error says that this is probably not an API server.
    pub(super) fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.body).map_err(|error| {
            match serde_json::from_slice::<IgnoredAny>(&self.body) {
                Ok(_) => ApiError::Unreadable(format!("cannot read the server's answer: {error}")),
                Err(_) => ApiError::Untrusted(
                    "the answer is not a JSON object; is this address a Kubernetes API server?".into(),
                ),
            }
        })
    }

    /// Decodes the body, which must be a JSON object.
    pub(super) fn object(&self) -> Result<Value, ApiError> {
        self.decode().map(Value::Object)
    }

    pub(super) fn into_written(self) -> Result<Written, ApiError> {
        let warnings =
            self.headers.get_all(WARNING).iter().filter_map(|header| warning_text(header.to_str().ok()?));
        Ok(Written { object: self.object()?, created: self.code == 201, warnings: warnings.collect() })
    }
}

/// Returns the text of a `Warning` header, which has the form `299 - "text"`.
fn warning_text(header: &str) -> Option<String> {
    serde_json::from_str(header.splitn(3, ' ').nth(2)?).ok()
}
