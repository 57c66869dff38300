//! The one retry policy: what an error means, and how long to wait before asking again.
//!
//! Nothing here gives up on a transient error. The run's deadline does, by dropping the request.

use std::time::Duration;

use crate::ApiError;

/// How long credentials may be refused before they count as wrong. A server that is starting refuses
/// service account tokens for a moment.
pub(crate) const UNAUTHORIZED_TIMEOUT: Duration = Duration::from_secs(4);

/// A right that was just granted takes a moment to reach every API server.
const DOUBT: Duration = Duration::from_secs(3);

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// Short, because this is how late a run can be to notice that an outage has ended.
const MAX_PAUSE: Duration = Duration::from_millis(500);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetryClass {
    /// The API is away or busy. The client asks again.
    Transient,
    /// A starting server says this falsely. The client believes it only from one that is ready.
    PermanentIfReady,
    /// The client asks again for a few seconds.
    Unauthenticated,
    /// A webhook did not answer. The caller may ask again once other work has been done.
    WebhookDown,
    Permanent,
}

/// Refusals that come with a 5xx or a 403 and yet are about the object.
const FINAL: [&str; 5] = [
    "denied the request",
    "denied request",
    "failed to create typed patch object",
    "failed to create manager for existing fields",
    "request is too large",
];

/// Refusals that a controller, or an API server's cache catching up, can lift.
const UNMET: [&str; 7] = [
    "error looking up service account",
    "no PriorityClass with name",
    "pod rejected: RuntimeClass",
    "status unknown for quota",
    "because it is being terminated",
    "custom resource definition is terminating",
    "not yet ready to handle request",
];

pub fn classify(error: &ApiError) -> RetryClass {
    let (code, message) = match error {
        ApiError::Unreachable(_) => return RetryClass::Transient,
        ApiError::Untrusted(_) => return RetryClass::Permanent,
        ApiError::Status { code, message, .. } => (*code, message),
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match code {
        _ if says(&FINAL) => RetryClass::Permanent,
        _ if failed_webhook(error).is_some() => RetryClass::WebhookDown,
        401 => RetryClass::Unauthenticated,
        403 | 404 => RetryClass::PermanentIfReady,
        408 | 429 | 500 | 502.. => RetryClass::Transient,
        _ => RetryClass::Permanent,
    }
}

/// Returns how long a ready server must keep giving this refusal before it is taken as final.
pub fn grace_period(error: &ApiError) -> Duration {
    match classify(error) {
        RetryClass::PermanentIfReady => DOUBT,
        _ => Duration::ZERO,
    }
}

/// Says which webhook the API server could not call.
#[derive(Debug, PartialEq)]
pub enum FailedWebhook {
    Admission { name: String },
    Conversion,
}

/// Returns the webhook whose failure this error reports. The API server tells that only in the text of its message.
pub fn failed_webhook(error: &ApiError) -> Option<FailedWebhook> {
    let ApiError::Status { message, .. } = error else { return None };
    if message.contains("conversion webhook for") {
        return Some(FailedWebhook::Conversion);
    }
    let (_, rest) = message.split_once("failed calling webhook")?;
    Some(FailedWebhook::Admission { name: rest.split('"').nth(1).unwrap_or_default().to_owned() })
}

/// Whether a write was refused for want of something that may yet appear: its kind, its namespace,
/// the default service account.
pub fn is_unmet_prerequisite(error: &ApiError) -> bool {
    match error {
        ApiError::Status { message, .. } if FINAL.iter().any(|phrase| message.contains(phrase)) => false,
        ApiError::Status { code: 404 | 409, .. } => true,
        ApiError::Status { message, .. } => UNMET.iter().any(|phrase| message.contains(phrase)),
        _ => false,
    }
}

/// Whether an object was refused for what it says, whatever else is in the cluster.
pub fn is_invalid(error: &ApiError) -> bool {
    let says = |phrase: &str| error.to_string().contains(phrase);
    (error.code() == Some(422) && !says("denied") && !says("already allocated"))
        || says("failed to create typed patch object")
}

/// Pauses that double, with jitter.
#[derive(Debug, Clone, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn pause(&mut self) -> Duration {
        let ceiling = FIRST_PAUSE.saturating_mul(1 << self.failures.min(16)).min(MAX_PAUSE);
        self.failures = self.failures.saturating_add(1);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn pause_after(&mut self, error: &ApiError) -> Duration {
        match error {
            // The cache of a new kind asks for a whole second, and needs milliseconds.
            ApiError::Status { retry_after: Some(asked), message, .. }
                if !message.contains("initializing") =>
            {
                self.pause().max((*asked).min(MAX_RETRY_AFTER))
            }
            _ => self.pause(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(code: u16, message: &str) -> ApiError {
        ApiError::Status { code, message: message.into(), retry_after: Some(Duration::from_secs(2)) }
    }

    #[test]
    fn the_message_can_overrule_the_code() {
        assert_eq!(classify(&status(500, "etcdserver: leader changed")), RetryClass::Transient);
        assert_eq!(
            classify(&status(500, "failed to create typed patch object: duplicate entries")),
            RetryClass::Permanent
        );
        assert_eq!(classify(&status(500, "failed calling webhook \"x\": refused")), RetryClass::WebhookDown);
        let denial = status(404, "admission webhook \"x\" denied the request: no such team");
        assert!(classify(&denial) == RetryClass::Permanent && !is_unmet_prerequisite(&denial));
    }

    #[test]
    fn pauses_stay_short_unless_the_server_asks() {
        let mut backoff = Backoff::default();
        assert!((0..100).all(|_| backoff.pause() <= MAX_PAUSE));
        assert_eq!(backoff.pause_after(&status(429, "too many requests")), Duration::from_secs(2));
    }
}
