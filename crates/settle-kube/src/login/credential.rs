//! What proves a user's identity to the API server: a header, a client certificate, or both.

use std::sync::Arc;

use http::HeaderValue;
use jiff::Timestamp;
use rustls::sign::CertifiedKey;
use settle_core::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Credential {
    /// The value of the `Authorization` header.
    pub(crate) authorization: Option<HeaderValue>,
    pub(crate) certificate: Option<Arc<CertifiedKey>>,
    pub(super) expires: Option<Timestamp>,
}

impl Credential {
    pub(super) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    /// Returns true if connections that were opened with `other` serve for this credential too.
    pub(crate) fn has_certificate_of(&self, other: &Self) -> bool {
        self.certificate.as_ref().map(|key| &key.cert) == other.certificate.as_ref().map(|key| &key.cert)
    }
}

/// Returns an `Authorization` header that is kept out of logs.
pub(super) fn authorization(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{scheme} {}", secret.trim()))
        .map_err(|_| Error::input("the token has a line break or a control character in it"))?;
    header.set_sensitive(true);
    Ok(header)
}
