//! The ways in which one request to the API server can fail.

use std::{error::Error as StdError, io, time::Duration};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use kube::{
    client::AuthError,
    core::{Status, response::reason},
};
use settle_core::{Error, mask::Mask, text::cause_chain};
use tower::BoxError;

/// The reason that Settle gives to an answer from `/readyz` in which no failing check is a step of the server's start.
pub(crate) const UNREADY_AFTER_START: &str = "UnreadyAfterStart";

#[derive(Debug, Clone, thiserror::Error)]
pub enum ApiError {
    /// No answer came, because the connection was refused, was reset or fell silent.
    #[error("{0}")]
    Unreachable(String),
    /// The address, the certificates or the credentials are wrong, so no request can succeed.
    #[error("{0}")]
    Untrusted(String),
    /// The server's answer is JSON that Settle cannot decode, for example because it is nested too deeply.
    #[error("{0}")]
    Unreadable(String),
    /// The server answered with an error, and perhaps with a `Retry-After` header.
    #[error("{}", status.message)]
    Status { status: Box<Status>, retry_after: Option<Duration> },
}

impl ApiError {
    /// Returns the HTTP status code, if the server answered with an error.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub(crate) fn status(&self) -> Option<&Status> {
        match self {
            Self::Status { status, .. } => Some(status),
            _ => None,
        }
    }

    /// Hides secret values in the error, because servers and webhooks quote what they refuse.
    pub(crate) fn masked(mut self, mask: &Mask) -> Self {
        if let Self::Status { status, .. } = &mut self {
            status.message = mask.text(&status.message);
            for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
                cause.message = mask.text(&cause.message);
            }
        }
        self
    }

    /// Returns the error for an object that cannot be created yet, because an earlier one of its name is terminating.
    pub(crate) fn still_being_deleted() -> Self {
        Status::failure("an earlier one is still being deleted", reason::ALREADY_EXISTS).with_code(409).into()
    }

    /// Reads an HTTP response that is not a success. A load balancer's or `/readyz`'s has no `Status` in its body.
    pub(crate) fn from_response(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
        status.code = code.as_u16();
        if status.message.is_empty() {
            status.message = code.to_string();
            read_failing_checks(&String::from_utf8_lossy(body), &mut status);
        }
        let seconds = headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Self::Status { status: status.boxed(), retry_after: seconds.map(Duration::from_secs) }
    }

    /// Finds the root cause of an error from the HTTP stack, and says whether it is about trust or about the network.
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
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        Self::Status { status: status.boxed(), retry_after: None }
    }
}

/// Returns the error that ends a run when `kube` cannot load the credentials in a kubeconfig.
pub(crate) fn unusable_credentials(error: kube::Error) -> Error {
    Error::failed(match &error {
        kube::Error::Auth(error) => credential_failure(error),
        other => format!("cannot use the kubeconfig's credentials: {}", cause_chain(other)),
    })
}

/// Describes the failure of an `auth-provider`. `kube`'s own message would quote its output, which holds the token.
fn credential_failure(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => format!("the auth-provider's command failed ({})", out.status),
        other => format!("cannot get credentials: {}", cause_chain(other)),
    }
}

/// If `body` is an answer from `/readyz`, which marks each failing check with `[-]`, this sums it up in `status`.
fn read_failing_checks(body: &str, status: &mut Status) {
    let checks: Vec<&str> =
        body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    status.message = match checks.len() {
        0 => return,
        1 => format!("its check {} fails", checks[0]),
        2 | 3 => format!("its checks {} fail", checks.join(", ")),
        count => format!("{count} of its checks fail"),
    };
    let is_part_of_start =
        |check: &&str| check.starts_with("poststarthook/") || *check == "autoregister-completion";
    if !checks.iter().any(is_part_of_start) {
        status.reason = UNREADY_AFTER_START.into();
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
