//! Says what an error from the API server means, and above all whether the request is worth sending again.
//!
//! This module only classifies. The loop that retries, and its time limit for each class, are in `client/mod.rs`. A
//! transient error has no limit but the run's deadline, which drops the request.
//!
//! The API server tells some causes apart only in the text of its message. Those phrases are matched here and nowhere
//! else, apart from the answers to a webhook probe.

use std::time::Duration;

use kube::core::response::reason;

use crate::error::ApiError;

/// How long a ready server may go on refusing a request, because a new right takes a moment to reach every API server.
const AUTHORIZATION_DELAY: Duration = Duration::from_secs(3);

/// Says how the client treats an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetryClass {
    /// The API server is unreachable or busy, so the client asks again.
    Transient,
    /// The error is a 403 or a 404. A starting server says these falsely, so the client believes only a ready one.
    PermanentIfReady,
    /// The error is a 404 that names the missing object, so the server has looked in its storage. The 404 of a server that
    /// is starting, or of a load balancer, is about the path and names no object.
    MissingObject,
    /// The error is a 500 with no known cause. The client asks again, until a ready server has repeated it for the
    /// client's `INTERNAL_ERROR_TIMEOUT`.
    PermanentIfRepeated,
    /// The credentials were refused. The client asks again for its `UNAUTHORIZED_TIMEOUT`.
    Unauthenticated,
    /// A webhook did not answer. The client gives up, and its caller may ask again once other work has been done.
    WebhookDown,
    /// The same request would fail again.
    Permanent,
}

/// A cause that shows only in the text of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KnownCause {
    /// An admission webhook or policy has rejected the object. It may choose any status code.
    Denied,
    /// The object does not fit the schema of its kind, which server-side apply reports as a 500.
    Malformed,
    /// Server-side apply cannot express the object in a version that one of its field managers has used. That is a 500 too.
    OldVersion,
    /// The server cannot store the object, which it also reports as a 500.
    Unstorable,
    /// An admission or conversion webhook could not be called.
    WebhookDown,
    /// The object needs something that a controller, or an API server's cache, may yet provide.
    MissingPrerequisite,
    /// RBAC does not let this user do it.
    Unauthorized,
    /// Another Service has the cluster IP or the node port that the object asks for.
    AlreadyAllocated,
    /// The API server is still filling its cache for a new kind.
    CacheInitializing,
    /// The API server cannot get an answer from etcd at the moment.
    StorageUnavailable,
    /// The server does not accept the `resourceVersion` that was sent.
    ResourceVersion,
}

/// What a message says before the name of an admission webhook that could not be called.
const ADMISSION_FAILURE: &str = "failed calling webhook";
/// What a message says if a conversion webhook could not be called.
const CONVERSION_FAILURE: &str = "conversion webhook for";

/// The phrases by which each cause is recognised. The first match counts, since a denial may quote any of the others.
const PHRASES: [(KnownCause, &[&str]); 11] = [
    (KnownCause::Denied, &["denied the request", "denied request"]),
    (KnownCause::Malformed, &["failed to create typed patch object"]),
    (KnownCause::Unstorable, &["failed to create manager for existing fields", "request is too large"]),
    (KnownCause::WebhookDown, &[ADMISSION_FAILURE, CONVERSION_FAILURE]),
    (
        KnownCause::OldVersion,
        &["field not declared in schema", "failed to prune fields", "failed to convert new object"],
    ),
    (KnownCause::Unauthorized, &["forbidden: User ", "is attempting to grant RBAC permissions"]),
    (
        KnownCause::MissingPrerequisite,
        &[
            "error looking up service account",
            "no PriorityClass with name",
            "pod rejected: RuntimeClass",
            "status unknown for quota",
            "because it is being terminated",
            "custom resource definition is terminating",
            "not yet ready to handle request",
        ],
    ),
    (KnownCause::AlreadyAllocated, &["already allocated"]),
    (KnownCause::CacheInitializing, &["initializing"]),
    (
        KnownCause::StorageUnavailable,
        &[
            "etcdserver: leader changed",
            "etcdserver: no leader",
            "etcdserver: not leader",
            "etcdserver: request timed out",
            "etcdserver: server stopped",
            "etcdserver: too many requests",
            "rpc error: code = Unavailable",
            "context deadline exceeded",
            "quota evaluation timed out",
        ],
    ),
    (KnownCause::ResourceVersion, &["resourceVersion"]),
];

/// The ways in which validation says that a field may not be changed.
const IMMUTABLE_PHRASES: [&str; 7] = [
    "immutable",
    "may not change",
    "may not be changed",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "are forbidden",
    "may not be updated",
];

/// Returns the cause that the message of this error names, if it is one that Settle knows.
pub(crate) fn known_cause(error: &ApiError) -> Option<KnownCause> {
    let message = &error.status()?.message;
    let (cause, _) =
        PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| message.contains(phrase)))?;
    Some(*cause)
}

/// Returns how the client should treat this error.
pub fn classify(error: &ApiError) -> RetryClass {
    let status = match error {
        ApiError::Unreachable(_) => return RetryClass::Transient,
        ApiError::Untrusted(_) | ApiError::Unreadable(_) => return RetryClass::Permanent,
        ApiError::Status { status, .. } => status,
    };
    match (known_cause(error), status.code) {
        (
            Some(
                KnownCause::Denied | KnownCause::Malformed | KnownCause::OldVersion | KnownCause::Unstorable,
            ),
            _,
        ) => RetryClass::Permanent,
        (Some(KnownCause::WebhookDown), _) => RetryClass::WebhookDown,
        (_, 401) => RetryClass::Unauthenticated,
        (_, 404) if status.details.as_ref().is_some_and(|details| !details.name.is_empty()) => {
            RetryClass::MissingObject
        }
        (_, 403 | 404) => RetryClass::PermanentIfReady,
        (Some(KnownCause::StorageUnavailable | KnownCause::CacheInitializing), 500) => RetryClass::Transient,
        (_, 500) if status.reason != reason::SERVER_TIMEOUT => RetryClass::PermanentIfRepeated,
        (_, 408 | 429 | 500 | 502..) => RetryClass::Transient,
        _ => RetryClass::Permanent,
    }
}

/// Returns true if the server has failed to give the objects, although it does not say that they are out of reach. They
/// may then exist, and be in any state.
pub fn is_failed_read(error: &ApiError) -> bool {
    matches!(error, ApiError::Unreadable(_)) || classify(error) == RetryClass::PermanentIfRepeated
}

/// Returns how long a caller should keep trying after the client has returned this error. That is a few seconds for a 403,
/// a 404 or a policy's denial, which a new role, kind or parameter may yet lift, and zero for anything else.
pub fn grace_period(error: &ApiError) -> Duration {
    match classify(error) {
        RetryClass::PermanentIfReady | RetryClass::MissingObject => AUTHORIZATION_DELAY,
        _ if objector(error) == Some(Objector::Policy) => AUTHORIZATION_DELAY,
        _ => Duration::ZERO,
    }
}

/// Says which webhook the API server could not call.
#[derive(Debug, PartialEq)]
pub enum FailedWebhook {
    Admission { name: String },
    Conversion,
}

/// Returns the webhook whose failure this error reports.
pub fn failed_webhook(error: &ApiError) -> Option<FailedWebhook> {
    let message = &error.status()?.message;
    if message.contains(CONVERSION_FAILURE) {
        return Some(FailedWebhook::Conversion);
    }
    let (_, rest) = message.split_once(ADMISSION_FAILURE)?;
    Some(FailedWebhook::Admission { name: rest.split('"').nth(1).unwrap_or_default().to_owned() })
}

/// Returns true if a write was refused for lack of something that may yet appear, such as its kind, its namespace or the
/// default service account.
pub fn is_unmet_prerequisite(error: &ApiError) -> bool {
    match known_cause(error) {
        Some(KnownCause::Denied | KnownCause::Malformed | KnownCause::Unstorable) => false,
        Some(KnownCause::MissingPrerequisite) => true,
        _ => matches!(error.code(), Some(404 | 409)),
    }
}

/// Returns true if an object was refused for its own content, so that nothing else in the cluster could change the answer.
pub fn is_invalid(error: &ApiError) -> bool {
    match known_cause(error) {
        Some(KnownCause::Malformed) => true,
        Some(KnownCause::Denied | KnownCause::AlreadyAllocated) => false,
        _ => error.code() == Some(422),
    }
}

/// Says who has refused a write, and so what would have to change for it to be accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Objector {
    /// The object does not fit the schema of its kind, or is too large. This is checked before any webhook sees it.
    Schema,
    /// The object fails its kind's validation, as mutating webhooks have left it.
    Validation,
    Rbac,
    Webhook,
    /// An admission policy, a quota, pod security, or another of the API server's own admission checks.
    Policy,
    /// The allocator of cluster IPs or of node ports.
    Allocator,
}

/// Returns who has refused a write, or `None` if the error is no judgement on the object, as when its namespace is missing.
pub fn objector(error: &ApiError) -> Option<Objector> {
    let status = error.status()?;
    match known_cause(error) {
        Some(KnownCause::Malformed | KnownCause::Unstorable) => Some(Objector::Schema),
        Some(KnownCause::Denied) if status.message.contains("admission webhook") => Some(Objector::Webhook),
        Some(KnownCause::Denied) => Some(Objector::Policy),
        Some(KnownCause::Unauthorized) => Some(Objector::Rbac),
        Some(KnownCause::AlreadyAllocated) => Some(Objector::Allocator),
        Some(KnownCause::MissingPrerequisite | KnownCause::WebhookDown) => None,
        _ => match status.code {
            400 if status.message.contains("does not support dry run") => None,
            400 | 413 => Some(Objector::Schema),
            403 => Some(Objector::Policy),
            422 => Some(Objector::Validation),
            _ => None,
        },
    }
}

/// Returns true if a write failed because the object no longer has the resource version or the UID that the write named.
pub fn is_version_conflict(error: &ApiError) -> bool {
    error.status().is_some_and(|status| status.reason == reason::CONFLICT)
        && known_cause(error) != Some(KnownCause::Denied)
}

/// Returns the field that an update may not change, if that is why the update was refused.
pub(crate) fn immutable_field(error: &ApiError) -> Option<&str> {
    let details = error.status().filter(|status| status.is_invalid())?.details.as_ref()?;
    let mut causes = details.causes.iter().filter(|cause| !cause.field.is_empty());
    let cause = causes.find(|cause| IMMUTABLE_PHRASES.iter().any(|phrase| cause.message.contains(phrase)))?;
    Some(&cause.field)
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use serde_json::json;

    use super::*;

    fn error(code: u16, reason: &str, message: &str) -> ApiError {
        Status::failure(message, reason).with_code(code).into()
    }

    #[test]
    fn a_500_is_an_outage_only_if_its_cause_is_known_to_pass() {
        let class = |reason, message| classify(&error(500, reason, message));
        assert_eq!(class("", "etcdserver: leader changed"), RetryClass::Transient);
        assert_eq!(class("ServerTimeout", "please try again"), RetryClass::Transient);
        assert_eq!(class("", "etcdserver: mvcc: database space exceeded"), RetryClass::PermanentIfRepeated);
        assert_eq!(
            class("", "failed to create typed patch object: duplicate entries"),
            RetryClass::Permanent
        );
        let timeout = "failed calling webhook \"x\": context deadline exceeded";
        assert_eq!(class("InternalError", timeout), RetryClass::WebhookDown);
    }

    #[test]
    fn a_404_is_believed_at_once_only_if_it_names_an_object() {
        let class = |details| {
            let status = json!({"code": 404, "reason": "NotFound", "details": details});
            classify(&serde_json::from_value::<Status>(status).unwrap().into())
        };
        assert_eq!(class(json!({"name": "web", "kind": "pods"})), RetryClass::MissingObject);
        assert_eq!(class(json!({})), RetryClass::PermanentIfReady);
        assert_eq!(class(json!(null)), RetryClass::PermanentIfReady);
    }

    #[test]
    fn a_denial_is_permanent_whichever_code_the_webhook_chose() {
        for (code, reason) in [(404, "NotFound"), (409, "Conflict"), (422, "Invalid"), (500, "")] {
            let denial =
                error(code, reason, "admission webhook \"x\" denied the request: still initializing");
            assert_eq!(classify(&denial), RetryClass::Permanent);
            assert!(!is_unmet_prerequisite(&denial) && !is_version_conflict(&denial) && !is_invalid(&denial));
        }
    }

    #[test]
    fn the_immutable_field_is_picked_out_of_several_causes() {
        let causes = json!([
            {"message": "a policy says that this is immutable"},
            {"field": "spec.replicas", "message": "Invalid value: -1: must be greater than or equal to 0"},
            {"field": "spec.selector", "message": "Invalid value: {}: field is immutable"},
        ]);
        let status = json!({"code": 422, "reason": "Invalid", "details": {"causes": causes}});
        let status: Status = serde_json::from_value(status).unwrap();
        assert_eq!(immutable_field(&status.into()), Some("spec.selector"));
    }
}
