//! The mutating admission webhook, which adds the credentials to each new pod.
//!
//! It never denies a pod. If it cannot give a pod the credentials, it admits the pod unchanged, with a warning.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    http::StatusCode,
};
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation},
};
use serde_json::Value;
use settle_core::{Error, Json as _, Result, credentials, kinds, text::is_dns_label};
use settle_kube::{ApiError, Resource};
use tokio::{net::TcpListener, time::timeout};

use super::{context::Injector, tls::TlsListener};

/// A request with a larger body than this is refused.
const MAX_BODY_BYTES: usize = 8 << 20;
/// How long the webhook may work on one pod. It is shorter than the timeout in the webhook's configuration, so that the
/// API server still gets a response.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(4);

/// An admission request, with the object that it is about kept as plain JSON so that no unknown field is lost.
struct Admission {
    /// The request without its `object`.
    request: AdmissionRequest<DynamicObject>,
    object: Value,
}

impl Admission {
    /// Returns `None` if `body` is not an AdmissionReview with a request in it.
    fn parse(body: &[u8]) -> Option<Self> {
        let mut review: Value = serde_json::from_slice(body).ok()?;
        let object = review.pointer_mut("/request/object").map(Value::take).unwrap_or_default();
        let review: AdmissionReview<DynamicObject> = serde_json::from_value(review).ok()?;
        Some(Self { request: review.try_into().ok()?, object })
    }

    fn namespace(&self) -> &str {
        self.request.namespace.as_deref().unwrap_or_default()
    }

    fn creates_pod(&self) -> bool {
        self.object["kind"] == "Pod" && self.request.operation == Operation::Create
    }
}

/// Serves the webhook over TLS, at every path, until the future is dropped.
pub(super) async fn serve(listener: TcpListener, injector: Arc<Injector>) -> Result<()> {
    let listener = TlsListener::new(listener, injector.certificates.clone())?;
    let router = Router::new().fallback(review).with_state(injector);
    axum::serve(listener, router).await.map_err(|error| Error::failed(format!("cannot serve: {error}")))
}

/// Handles one HTTP request. A body that is too large, or is not an admission request, gets the status 400.
async fn review(
    State(injector): State<Arc<Injector>>,
    body: Body,
) -> Result<Json<AdmissionReview<DynamicObject>>, StatusCode> {
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    let admission = Admission::parse(&body).ok_or(StatusCode::BAD_REQUEST)?;
    let response = match mutate(&admission, &injector).await {
        Ok(response) => response,
        Err(why) => {
            injector.reporter.warn(format!("a pod in {} gets no credentials: {why}", admission.namespace()));
            let mut response = AdmissionResponse::from(&admission.request);
            response.warnings = Some(vec!["Settle could not give this pod credentials".into()]);
            response
        }
    };
    Ok(Json(response.into_review()))
}

/// Returns a response that admits the object, with a patch if it is a pod that should get the credentials. An error
/// says why such a pod cannot have them.
async fn mutate(admission: &Admission, injector: &Injector) -> Result<AdmissionResponse, String> {
    let operations = timeout(ADMISSION_TIMEOUT, prepare_patch(admission, injector))
        .await
        .map_err(|_| "the API server is slow")?
        .map_err(|error| error.to_string())?;
    let response = AdmissionResponse::from(&admission.request);
    if operations.is_empty() {
        return Ok(response);
    }
    // kube has another version of `json-patch` than this workspace, so the type of `patch` is left to inference.
    let patch = serde_json::from_value(Value::Array(operations)).map_err(|error| error.to_string())?;
    response.with_patch(patch).map_err(|error| error.to_string())
}

/// Returns the JSON patch operations for a pod, after creating any missing Secret that they refer to. There are no
/// operations if the object is not to get the credentials.
///
/// It reads from the API server and not from a cache, since a pod can be created within a millisecond of its namespace.
async fn prepare_patch(admission: &Admission, injector: &Injector) -> Result<Vec<Value>, ApiError> {
    let Injector { client, settings, .. } = injector;
    let namespace = admission.namespace();
    if !admission.creates_pod() || !is_dns_label(namespace) {
        return Ok(Vec::new());
    }
    let operations = credentials::patch(&admission.object, settings);
    if operations.is_empty() {
        return Ok(Vec::new());
    }
    let live_namespace = client.get(&Resource::v1(kinds::NAMESPACE), "", namespace).await?;
    if !live_namespace.is_some_and(|live| settings.is_eligible(&live)) {
        return Ok(Vec::new());
    }
    if !admission.request.dry_run {
        let secrets = Resource::v1(kinds::SECRET);
        for secret in injector.desired_secrets(namespace) {
            if client.get(&secrets, namespace, secret.name()).await?.is_none() {
                client.apply(&secrets, &secret).await?;
            }
        }
    }
    Ok(operations)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_keeps_the_fields_that_no_type_knows() {
        let pod = json!({"kind": "Pod", "metadata": {"future": 1}, "spec": {"future": 2}});
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": {
                "uid": "1",
                "kind": {"group": "", "version": "v1", "kind": "Pod"},
                "resource": {"group": "", "version": "v1", "resource": "pods"},
                "operation": "CREATE",
                "userInfo": {},
                "object": pod,
            },
        });
        let admission = Admission::parse(review.to_string().as_bytes()).unwrap();
        assert!(admission.creates_pod());
        assert_eq!(admission.object, pod);
    }

    #[test]
    fn other_bodies_are_not_admission_requests() {
        for body in ["", "[]", "{}", r#"{"request": {}}"#] {
            assert!(Admission::parse(body.as_bytes()).is_none(), "{body}");
        }
    }
}
