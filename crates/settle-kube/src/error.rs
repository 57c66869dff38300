//! How one request can fail.

use std::{error::Error as StdError, io, time::Duration};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use kube::client::AuthError;
use serde_json::Value;
use settle_core::{Error, Json, mask::Mask};
use tower::BoxError;

use crate::dial::credential_failure;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ApiError {
    /// No answer: refused, reset, or silent.
    #[error("{0}")]
    Unreachable(String),
    /// Certificates or credentials rule out any request.
    #[error("{0}")]
    Untrusted(String),
    /// The server answered with an error.
    #[error("{message}")]
    Status { code: u16, message: String, retry_after: Option<Duration> },
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Servers and webhooks quote what they refuse.
    pub fn masked(mut self, mask: &Mask) -> Self {
        if let Self::Status { message, .. } = &mut self {
            *message = mask.text(message);
        }
        self
    }

    pub(crate) fn still_being_deleted() -> Self {
        Self::Status { code: 409, message: "an earlier one is still being deleted".into(), retry_after: None }
    }

    /// Whether a conflict says that the object is not in the state, or not the one, that the write named.
    pub(crate) fn is_about_versions(&self) -> bool {
        ["the object has been modified", "Precondition failed", "uid mismatch"]
            .iter()
            .any(|phrase| self.to_string().contains(phrase))
    }

    pub(crate) fn from_response(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = String::from_utf8_lossy(body);
        // `/readyz` marks each failing check with `[-]`.
        let failing: Vec<&str> =
            text.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
        let message = match (status["message"].text(), failing.as_slice()) {
            ("", []) => code.to_string(),
            ("", [check]) => format!("its check {check} fails"),
            ("", checks @ ([_, _] | [_, _, _])) => format!("its checks {} fail", checks.join(", ")),
            ("", checks) => format!("{} of its checks fail", checks.len()),
            (message, _) => message.to_owned(),
        };
        let retry_after = headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Self::Status { code: code.as_u16(), message, retry_after: retry_after.map(Duration::from_secs) }
    }

    pub(crate) fn from_transport(error: impl Into<BoxError>) -> Self {
        let error: BoxError = error.into();
        let mut cause: &(dyn StdError + 'static) = &*error;
        loop {
            if let Some(auth) = cause.downcast_ref::<AuthError>() {
                return Self::Untrusted(credential_failure(auth));
            }
            if let Some(tls) = cause.downcast_ref::<rustls::Error>().filter(|tls| is_about_trust(tls)) {
                return Self::Untrusted(format!("TLS with the API server failed: {tls}"));
            }
            // `io::Error::source` skips the error that it wraps.
            let wrapped = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
            match wrapped.map(|inner| inner as &dyn StdError).or(cause.source()) {
                Some(next) => cause = next,
                None => return Self::Unreachable(cause.to_string()),
            }
        }
    }

    /// This error as the end of a run, after `doing` failed: "read the inventory".
    pub fn while_trying_to(&self, doing: &str) -> Error {
        let hint = match self {
            Self::Status { code: 401, .. } => {
                return Error::failed("the API server does not accept these credentials (401 Unauthorized)")
                    .hint("check the kubeconfig's user; its token or certificate may have expired");
            }
            Self::Status { code: 403, .. } => Some("`kubectl auth can-i --list` shows what this user may do"),
            Self::Untrusted(_) => Some("check the kubeconfig; if the cluster was made anew, fetch it again"),
            _ => None,
        };
        Error::failed(format!("cannot {doing}: {self}")).maybe_hint(hint.map(Into::into))
    }
}

fn is_about_trust(error: &rustls::Error) -> bool {
    use rustls::{AlertDescription::*, Error::*};
    matches!(
        error,
        InvalidCertificate(_)
            | PeerIncompatible(_)
            | AlertReceived(BadCertificate | CertificateExpired | CertificateRequired | UnknownCA)
    )
}
