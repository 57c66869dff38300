//! The webhook.

use std::{convert::Infallible, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    Request, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use serde_json::{Value, json};
use settle_core::{Error, Json, Result, credentials, kinds, text::is_dns_label};
use settle_kube::{ApiError, Resource};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::context::Injector;

const MAX_BYTES: usize = 8 << 20;
/// Under the webhook's own timeout.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) async fn serve(listener: TcpListener, injector: Arc<Injector>) -> Result<()> {
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::failed(format!("cannot set up TLS: {error}")))?;
    let tls = TlsAcceptor::from(Arc::new(
        builder.with_no_client_auth().with_cert_resolver(injector.certificates.clone()),
    ));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // It has run out of descriptors, most likely.
            sleep(ADMISSION_TIMEOUT / 10).await;
            continue;
        };
        let (_only_slower_without, handshake, injector) =
            (stream.set_nodelay(true), tls.accept(stream), injector.clone());
        tokio::spawn(async move {
            let stream = TokioIo::new(timeout(ADMISSION_TIMEOUT, handshake).await.ok()?.ok()?);
            http1::Builder::new()
                .serve_connection(stream, service_fn(|request| answer(request, &injector)))
                .await
                .ok()
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    injector: &Injector,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = Limited::new(request.into_body(), MAX_BYTES)
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    let review: Value = serde_json::from_slice(&body).unwrap_or_default();
    let request = &review["request"];
    let mut response = Response::default();
    if !request["uid"].is_string() {
        *response.status_mut() = StatusCode::BAD_REQUEST;
        return Ok(response);
    }
    let mut verdict = json!({"uid": request["uid"], "allowed": true});
    let patch = timeout(ADMISSION_TIMEOUT, admit(request, injector))
        .await
        .map_or(Err("the API server is slow".into()), |patch| patch.map_err(|error| error.to_string()));
    match patch {
        Ok(patch) if patch.is_empty() => {}
        Ok(patch) => {
            (verdict["patchType"], verdict["patch"]) =
                ("JSONPatch".into(), BASE64_STANDARD.encode(json!(patch).to_string()).into())
        }
        Err(why) => {
            injector
                .reporter
                .warn(format!("a pod in {} gets no credentials: {why}", request["namespace"].text()));
            verdict["warnings"] = json!(["Settle could not give this pod credentials"]);
        }
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *response.body_mut() =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": verdict})
            .to_string()
            .into();
    Ok(response)
}

/// It asks the API server and not a cache, since a pod can follow its namespace within a millisecond.
async fn admit(request: &Value, injector: &Injector) -> Result<Vec<Value>, ApiError> {
    let Injector { client, settings, token, .. } = injector;
    let (name, patch) = (request["namespace"].text(), credentials::patch(&request["object"], settings));
    if request["object"]["kind"] != "Pod"
        || request["operation"] != "CREATE"
        || !is_dns_label(name)
        || patch.is_empty()
    {
        return Ok(Vec::new());
    }
    if !client
        .get(&Resource::v1(kinds::NAMESPACE), "", name)
        .await?
        .is_some_and(|namespace| settings.is_eligible(&namespace))
    {
        return Ok(Vec::new());
    }
    let (secrets, wanted) = (Resource::v1(kinds::SECRET), settings.secrets(name, token.borrow().as_deref()));
    for secret in wanted.iter().filter(|_| request["dryRun"] != true) {
        if client.get(&secrets, name, secret.name()).await?.is_none() {
            injector.apply_secret(secret).await?;
        }
    }
    Ok(patch)
}
